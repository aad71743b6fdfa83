"""Finding terms that separate the outcomes, so that their likelihood has no maximum."""

from collections.abc import Iterator

import numpy as np

from glnem_jax.data import Design, Pairs
from glnem_jax.data.messages import counted, quoted
from glnem_jax.model.families import Family
from glnem_jax.results.predictor import family_of

_TOLERANCE = 1e-6
_ROWS_PER_ROUND = 50


def separation_problems(design: Design, family: Family) -> Iterator[str]:
    """Yield a message if some coefficients could grow without end and only fit better."""
    pairs = design.pairs.take(~np.isnan(design.pairs.outcome))
    side = _bound_reached(family, pairs)
    if design.edges is not None:  # Most zeros are not listed, and any of them could object.
        side = np.minimum(side, 0)
    if not (side.any() and design.terms):
        return
    terms = pairs.covariates - design.has_intercept * np.median(pairs.covariates, 0)
    terms[:, : design.has_intercept] = 1
    # A typical size, as the tolerance must not hide most rows behind one huge value.
    terms /= [np.median(np.abs(x[x != 0])) if x.any() else 1 for x in terms.T]
    terms /= np.maximum(np.abs(terms).max(1, keepdims=True), 1)
    direction = _separating_direction(terms, side)
    rows = np.flatnonzero(side * (terms @ direction) > 10 * _TOLERANCE)
    if not len(rows):
        return
    used = np.flatnonzero(np.abs(direction) > _TOLERANCE)
    names = [design.terms[k] for k in used if k >= design.has_intercept] or design.terms[:1]
    yield (
        f"There is separation: {quoted(names)} can predict {counted(len(rows), 'outcome')} "
        f"perfectly, such as the {pairs.outcome[rows[0]]:g} of "
        f"{design.describe_pair(int(rows[0]), pairs)}. The data bound such a coefficient on one "
        "side only, so its size comes from the prior. Report its sign or that bound, or merge or "
        "remove the term."
    )


def _bound_reached(family: Family, pairs: Pairs) -> np.ndarray:
    """Return -1 for an outcome that is likeliest as eta falls without end, 1 as it rises, or 0."""
    y, is_possible = pairs.outcome, family_of(family, pairs).in_support
    is_lowest = (y == y.min()) & ~is_possible(y - 1) & (family.discrete | (y == 0))
    is_highest = family.discrete & ~is_possible(y + 1) & ~is_possible(np.maximum(y + 1, y.max()))
    return 1 * is_highest - is_lowest


def _separating_direction(terms: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return coefficients that move eta only towards each outcome's bound: zeros if none can.

    This is Albert and Anderson's linear programme, solved on the few rows that constrain it.
    """
    from scipy.optimize import linprog

    gain, constraints = side @ terms, np.zeros((1, terms.shape[1]))
    while True:
        direction = linprog(-gain, constraints, np.zeros(len(constraints)), bounds=(-1, 1)).x
        if direction is None:
            return np.zeros(terms.shape[1])
        change = terms @ direction
        violation = np.where(side == 0, np.abs(change), -side * change)
        violated = np.flatnonzero(violation > _TOLERANCE)
        if not len(violated):
            return direction
        rows = violated[np.argsort(-violation[violated])]
        rows = rows[:: max(len(rows) // _ROWS_PER_ROUND, 1)]
        constraints = np.vstack([constraints, terms[rows] * np.sign(change[rows, None])])
