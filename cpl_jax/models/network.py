"""A Flax module together with its parameters."""

from typing import Any, Self

import flax.linen as nn
from flax import struct
from jaxtyping import PRNGKeyArray


class Network(struct.PyTreeNode):
    """A pytree that can be called."""

    module: nn.Module = struct.field(pytree_node=False)
    params: Any

    @classmethod
    def create(cls, module: nn.Module, key: PRNGKeyArray, *inputs: Any) -> Self:
        """Returns the module with new parameters, for inputs like these."""
        return cls(module, module.init(key, *inputs)["params"])

    def __call__(self, *inputs: Any, method: str | None = None) -> Any:
        return self.module.apply({"params": self.params}, *inputs, method=method)
