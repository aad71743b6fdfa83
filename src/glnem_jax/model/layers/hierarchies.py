"""How layers are related. From Hoff, "Hierarchical eigenmodels for relational data".

Each layer has its own vectors and eigenvalues. Dimension r's vector is drawn around the same
dimension's vector in a parent, with concentration b_r: U ~ Lang(parent B). Its eigenvalues are
tau_r z_kr with standard normal z, and the SS-IBP's slab is on the scale tau_r, so a dimension is
active in every layer or in none.
"""

from collections.abc import Iterable
from typing import ClassVar

import equinox as eqx

POOLINGS = ("none", "hierarchical", "complete")
_IDENTICAL = 1e5  # In multiples of n. Vectors then differ from their parent's by 0.003 in length.


class Hierarchy(eqx.Module):
    """The relation between the layers of an outcome with shape (layer, row, column)."""

    is_chain: ClassVar[bool] = False
    """Whether a layer's parent is the layer before it, and not a mean that all layers share."""

    feedback = False
    persistence = False

    def fixed_concentrations(self, sides: int) -> tuple[float | None, ...]:
        """Return each side's concentration in multiples of its size, or `None` if learned."""
        return (None,) * sides

    def rows(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return how many rows each layer has. The rest are padding."""
        return shape[1:2] * shape[0]


class Multilayer(Hierarchy):
    """Exchangeable layers: every layer's vectors are drawn around shared mean vectors."""


class Longitudinal(Hierarchy):
    """Times in order: vectors drift from the last time's, and eigenvalues take a random walk.

    Parameters
    ----------
    feedback
        Whether nodes are pulled towards their last neighbours: U_t ~ Lang(U B + alpha Y U), with
        the last time's U and Y.
    persistence
        Whether a pair's last outcome is a covariate. Its coefficient ends beta. The first time has
        no past, so its outcomes are conditioned on.
    """

    is_chain = True

    feedback: bool = eqx.field(default=False, static=True)
    persistence: bool = eqx.field(default=False, static=True)


def _as_sizes(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(int, sizes))


class Groups(Hierarchy):
    """Matrices with the same columns, whose rows are different subjects in each group.

    Parameters
    ----------
    sizes
        The number of rows in each group. Shorter groups are padded with rows of NaN.
    pooling
        Whether the groups' column vectors are unrelated, drawn around a mean, or the same.
    """

    sizes: tuple[int, ...] = eqx.field(static=True, converter=_as_sizes)
    pooling: str = eqx.field(default="hierarchical", static=True)

    def __check_init__(self) -> None:
        if self.pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {POOLINGS}, not {self.pooling!r}.")

    def fixed_concentrations(self, sides: int) -> tuple[float | None, ...]:
        return 0.0, dict(zip(POOLINGS, (0.0, None, _IDENTICAL), strict=True))[self.pooling]

    def rows(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if (len(self.sizes), max(self.sizes)) != shape[:2]:
            raise ValueError(f"Groups of sizes {self.sizes} do not fit an outcome of {shape}.")
        return self.sizes
