"""The outcomes of the time before, which feedback and persistence read."""

import dataclasses

import numpy as np

from .layout import Layout
from .listing import Listing
from .messages import counted
from .pairs import Pairs

PERSISTENCE = "persistence"
"""The name of the term that holds each pair's previous outcome."""


def check_option(layout: Layout, option: str, value: object) -> None:
    """Refuse an option that is not a truth value, or is on although the network has no times."""
    if value not in (True, False):
        raise ValueError(f"{option} must be True or False, not {value!r}.")
    if value and (layout.layers is None or layout.layers.name != "time"):
        raise ValueError(f"{option}=True needs a longitudinal network. Build one with time=.")


def require_complete(pairs: Pairs, listing: Listing, option: str) -> None:
    """Refuse `option` unless every pair has an outcome at every time but the last."""
    gaps = (np.isnan(pairs.matrix(pairs.outcome)) & pairs.layout.is_pair())[:-1]
    if not gaps.any():
        return
    key = np.flatnonzero(gaps)[:1]
    why = "is unobserved, or was dropped"
    if key[0] in listing.impossible:
        why = "is marked impossible"
    elif listing.is_absent(key)[0]:
        why = "has an absent node"
    raise ValueError(
        f"{option}=True needs the outcome of every pair at every time but the last, and "
        f"{listing.name_key(int(key[0]))} {why} ({counted(int(gaps.sum()), 'pair')} affected). Fit "
        "without it, or keep only the nodes and times that are complete."
    )


def with_lag(pairs: Pairs, fitted: Pairs | None) -> Pairs:
    """Add a last covariate: the pair's previous outcome in `fitted`, and 0 at the first time.

    Without `fitted` it is 0 throughout, as a forecast simulates its own.
    """
    lag = np.zeros(len(pairs))
    if fitted is not None:
        layer, *cell = pairs.cells
        lag = np.where(layer > 0, fitted.matrix(fitted.outcome)[layer - 1, *cell], 0)
    lag = np.where(np.isnan(pairs.offset), np.nan, lag)
    return dataclasses.replace(pairs, covariates=np.column_stack([pairs.covariates, lag]))
