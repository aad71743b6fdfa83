"""A family's normaliser for every draw and pair, without evaluating it for each.

It is a function of the outcome and the family's parameters alone, and can cost a hundred times
as much as the rest of the density.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.interpolate import CubicSpline

from glnem_jax.model.families import Family

_BLOCK = 64  # Outcomes in one call, so that tables of any length share one program.
_FIRST_KNOTS, _MOST_KNOTS = 32, 1024
_TOLERANCE = 1e-4  # Of a spline that is then refined once more, which divides its error by 16.


def normaliser_of(
    family: Family, values: dict[str, Any], y: np.ndarray
) -> Callable[[slice], np.ndarray]:
    """Return a function from rows of the outcomes `y` to their (draw, row) normalisers.

    A normaliser that varies by draw is tabulated at the distinct outcomes. If they are many, it
    is interpolated in log y instead, provided that a check against exact values passes.
    """
    if not family.normaliser_varies:
        with jax.enable_x64(True):
            fixed = np.asarray(_once(family, y))
        return lambda rows: fixed[None, rows]

    values = {name: np.asarray(value, float) for name, value in values.items()}
    draws, distinct = len(next(iter(values.values()))), np.unique(y[y > 0])

    def exact(outcomes: np.ndarray) -> np.ndarray:
        blocks = np.pad(outcomes, (0, -len(outcomes) % _BLOCK), constant_values=1)
        with jax.enable_x64(True):
            parts = [_by_draw(family, block, values) for block in blocks.reshape(-1, _BLOCK)]
        return np.concatenate([np.empty((draws, 0)), *parts], 1)[:, : len(outcomes)]

    spline = _spline(exact, distinct)
    table = exact(distinct) if spline is None and len(distinct) <= 2 * _MOST_KNOTS else None

    def look_up(rows: slice) -> np.ndarray:
        result, positive = np.zeros((draws, len(y[rows]))), np.flatnonzero(y[rows] > 0)
        outcomes = y[rows][positive]
        if spline is not None:
            result[:, positive] = spline(np.log(outcomes))
        elif table is not None:
            result[:, positive] = table[:, np.searchsorted(distinct, outcomes)]
        else:
            result[:, positive] = exact(outcomes)
        return result

    return look_up


def _spline(exact: Callable[[np.ndarray], np.ndarray], distinct: np.ndarray) -> CubicSpline | None:
    """Double the knots until the spline predicts the new ones, or give up if that saves little."""
    most = min(len(distinct) // 4, _MOST_KNOTS)
    if most < _FIRST_KNOTS:
        return None
    knots = np.linspace(np.log(distinct[0]), np.log(distinct[-1]), _FIRST_KNOTS)
    table = exact(np.exp(knots))
    while len(knots) <= most and np.isfinite(table).all():
        middles, places = (knots[1:] + knots[:-1]) / 2, np.arange(1, len(knots))
        truth = exact(np.exp(middles))
        error = np.abs(CubicSpline(knots, table, axis=1)(middles) - truth).max()
        knots, table = np.insert(knots, places, middles), np.insert(table, places, truth, axis=1)
        if error < _TOLERANCE:
            return CubicSpline(knots, table, axis=1)
    return None


@jax.jit
def _once(family: Family, y: Any) -> Array:
    return family.normaliser(y, {})


@jax.jit
def _by_draw(family: Family, y: Any, values: Any) -> Array:
    return jax.lax.map(lambda draw: family.normaliser(y, draw), values)
