import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from cpl_jax.layers.gaussian import Gaussian


@given(st.lists(st.floats(-1, 1), min_size=4, max_size=4))
def test_kl_equals_the_integral(values):
    p, q = (stats.norm(mean, np.exp(v / 2)) for mean, v in (values[:2], values[2:]))
    x = np.linspace(-20, 20, 4001)
    expected = integrate.trapezoid(p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), x)
    first, second = (Gaussian.from_halves(np.array(half)) for half in (values[:2], values[2:]))
    np.testing.assert_allclose(first.kl(second), expected, atol=1e-5)
