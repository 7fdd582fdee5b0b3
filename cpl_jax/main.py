"""`python -m cpl_jax.main --config=CONFIG`, which is `cpl-jax train`."""

import sys

from cpl_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
