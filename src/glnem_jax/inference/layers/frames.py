"""The free matrices behind Langevin frames.

A frame's free matrix is X = T U, with T triangular. T is the sampler's own, and its law makes X
close to normal around the parent's, with precision nu, so that `tree` can whiten it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glnem_jax.inference.chart import places
from glnem_jax.model import stiefel
from glnem_jax.model.effects import by_node, side_sums
from glnem_jax.model.layers.pooling import LayerPoint, Pooling
from glnem_jax.model.special import AnyArray


def precision(squares: AnyArray, room: AnyArray) -> Array:
    """Return nu for a squared concentration. The mean cosine is about the concentration over nu."""
    return room / 2 + jnp.sqrt(room * room / 4 + squares)


class Expansion(NamedTuple):
    pooling: Pooling
    place: Array
    """(frame, rank, side): the order in which the vectors are orthonormalised."""
    active: Array

    @classmethod
    def stiffest_first(cls, pooling: Pooling, stiffness: Array, active: Array) -> Expansion:
        """Order each frame's vectors so that loose ones do not drag stiff ones."""
        strength = jnp.where(active, stiffness.swapaxes(1, 2), -1)
        return cls(pooling, places(strength).swapaxes(1, 2), active)

    def draw(self, frames: Array, layers: LayerPoint, noise: Array) -> Array:
        """Draw free matrices from normal noise of shape (frame, rank, side, rank + 1)."""
        structure, (nu, centre, spread) = self.pooling.structure, self._law(frames, layers)
        diagonal = jnp.exp(centre + spread * jnp.diagonal(noise, 0, 1, 3).swapaxes(1, 2))
        noise = noise * (jax.lax.rsqrt(nu) * self.active[:, None])[..., None]
        sides = []
        for k, side in enumerate(structure.split(frames)):
            is_earlier = self.place[:, None, :, k] < self.place[:, :, None, k]
            level = structure.centred * noise[:, :, k, -1:] / side.shape[-1] ** 0.5
            sides.append((noise[:, :, k, :-1] * is_earlier) @ side + level)
        return by_node(structure, diagonal, frames) * frames + jnp.concatenate(sides, -1)

    def orthonormalise(self, free: Array) -> Array:
        structure, sides = self.pooling.structure, []
        for k, side in enumerate(structure.split(free)):
            order = 1.0 * (jnp.arange(len(self.active))[:, None] == self.place[:, None, :, k])
            ordered = jax.vmap(stiefel.centred_qr, (0, None))(order @ side, structure.centred)
            sides.append(order.swapaxes(1, 2) @ ordered)
        return jnp.concatenate(sides, -1)

    def log_density(self, free: Array, frames: Array, layers: LayerPoint) -> Array:
        """Return the log of the free matrices' density over that of their frames."""
        structure, (nu, centre, spread) = self.pooling.structure, self._law(frames, layers)
        diagonal = side_sums(structure, free * frames)
        rest = side_sums(structure, jnp.square(free - by_node(structure, diagonal, free) * frames))
        log_diagonal = jnp.log(jnp.where(self.active[:, None], diagonal, 1))
        terms = 0.5 * ((self.place + structure.centred) * jnp.log(nu) - nu * rest)
        terms -= 0.5 * jnp.square((log_diagonal - centre) / spread) + jnp.log(spread)
        terms -= (self.pooling.room[:, None] - self.place) * log_diagonal
        return jnp.sum(terms * self.active[:, None])

    def _law(self, frames: Array, layers: LayerPoint) -> tuple[Array, Array, Array]:
        """Return nu, and the mean and standard deviation of the log of T's diagonal."""
        pooling, room = self.pooling, self.pooling.room[:, None].astype(np.float32)
        squares = pooling.mean_squares(pooling.parents(frames), layers, pooling.link_lags())
        squares = jnp.broadcast_to(squares, self.place[1:].shape)
        nu = precision(jnp.pad(squares, ((1, 0), (0, 0), (0, 0))), room)
        centre = 0.5 * (jnp.log1p(-self.place / nu) - 1 / nu)
        return nu, centre, jnp.sqrt((1 - room / (2 * nu)) / (nu - self.place))
