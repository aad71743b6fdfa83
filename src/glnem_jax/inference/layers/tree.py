"""Partly non-centred coordinates for values that are normal around a parent's.

Along the first axis, value 0 is the root, and every other has the root or the one before it as its
parent. Where the prior dominates, a value follows its parent and its scale, so there is no funnel.
Where the data dominate, it stays put.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Law = Callable[[Array, Any], tuple[Array, Array]]
"""From a parent and the link's own input to the child's prior mean and signed scale."""


class Tree(NamedTuple):
    is_chain: bool
    information: Array
    """The precision that each value gets from its own data and from its descendants'."""
    hold: Array
    """How firmly each child resists the movement of its mean."""
    informed: Array
    """The share of each child's precision that is not the prior's."""

    def place(self, white: Array, root_scale: Array, law: Law, inputs: Any) -> tuple[Array, Array]:
        """Return the values at these coordinates, and each one's derivative in its own."""
        first = conditional_spread(root_scale, self.information[0])
        root = first * white[0]

        def child(parent: Array, own: tuple[Any, ...]) -> tuple[Array, tuple[Array, Array]]:
            white, information, hold, given = own
            mean, scale = law(parent, given)
            spread = conditional_spread(scale, information)
            value = mean + spread * white - jnp.abs(spread) * hold * mean
            return value, (value, spread)

        own = white[1:], self.information[1:], self.hold, inputs
        if self.is_chain:
            values, spreads = jax.lax.scan(child, root, own)[1]
        else:
            values, spreads = jax.vmap(child, (None, 0))(root, own)[1]
        return jnp.concatenate([root[None], values]), jnp.concatenate([first[None], spreads])

    def standardise(self, values: Array, root_scale: Array, law: Law, inputs: Any) -> Array:
        """Undo `place`."""
        parents = values[:-1] if self.is_chain else jnp.broadcast_to(values[0], values[1:].shape)
        means, scales = jax.vmap(law)(parents, inputs)
        spreads = jax.vmap(conditional_spread)(scales, self.information[1:])
        children = (values[1:] - means) / spreads + jnp.sign(spreads) * self.hold * means
        root = values[0] / conditional_spread(root_scale, self.information[0])
        return jnp.concatenate([root[None], children])


def conditional_spread(scale: Array, information: Array) -> Array:
    """Return the posterior standard deviation under a prior of this scale, with its sign."""
    return scale * jax.lax.rsqrt(1 + scale * scale * information)


def grow_tree(own: Array, precision: Array, inherited: Array | float, is_chain: bool) -> Tree:
    """Return coordinates for values whose data have precision `own`.

    `precision` is a typical one of a link, and `inherited` the square of its slope on the parent.
    """

    def passed_up(information: Array) -> Array:
        return inherited * precision * information / (precision + information)

    if is_chain:

        def gather(below: Array, here: Array) -> tuple[Array, Array]:
            return passed_up(here + below), here + below

        information = jax.lax.scan(gather, jnp.zeros(own.shape[1:]), own, reverse=True)[1]
    else:
        information = own.at[0].add(passed_up(own[1:]).sum(0))
    total = precision + information[1:]
    return Tree(
        is_chain, information, information[1:] * jax.lax.rsqrt(total), information[1:] / total
    )
