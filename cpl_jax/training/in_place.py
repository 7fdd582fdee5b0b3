"""Updating only the part of a state that a step changes.

A call costs the host about 10 microseconds for each array that it returns. Most of a state, such as
a teacher or another phase's model, would pass through unchanged, in a third of a small step's time.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax

type Leaves = Sequence[jax.Array | None]
"""Some of a state's leaves, with None in the places of the others."""


def changes[Tree](old: Tree, new: Tree) -> Leaves:
    """Returns the leaves of `new` that are not those of `old`, while a step is being traced."""
    same = jax.tree.leaves(jax.tree.map(operator.is_, old, new))
    return [None if kept else leaf for leaf, kept in zip(jax.tree.leaves(new), same, strict=True)]


class InPlace:
    """Runs a jitted `step(state, *arguments)`, which returns its `changes` and its metrics.

    The leaves that it changes are donated, and the others stay where they are. It is made with the
    arguments of its first call.
    """

    def __init__(self, step: Callable[..., tuple[Leaves, Any]], state: Any, *rest: Any) -> None:
        shapes, _ = jax.eval_shape(step, state, *rest)  # JAX keeps this trace for the call.
        self._changing = [shape is not None for shape in shapes]
        structure = jax.tree.structure(state)

        def in_place(donated: Leaves, kept: Leaves, *arguments: Any) -> tuple[Leaves, Any]:
            whole = jax.tree.unflatten(structure, _joined(donated, kept))
            changed, metrics = step(whole, *arguments)
            return _joined(changed, donated), metrics  # Another kind of batch may change less.

        self._compiled = jax.jit(in_place, donate_argnums=0)

    def __call__[Tree](self, state: Tree, *arguments: Any) -> tuple[Tree, Any]:
        leaves, structure = jax.tree.flatten(state)
        pairs = list(zip(leaves, self._changing, strict=True))
        donated = [leaf if changing else None for leaf, changing in pairs]
        kept = [None if changing else leaf for leaf, changing in pairs]
        changed, metrics = self._compiled(donated, kept, *arguments)
        return jax.tree.unflatten(structure, _joined(changed, kept)), metrics


def _joined(some: Leaves, others: Leaves) -> Leaves:
    return [other if leaf is None else leaf for leaf, other in zip(some, others, strict=True)]
