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
    gaps = (np.isnan(pairs.matrix(pairs.recorded)) & pairs.layout.is_pair())[:-1]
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
    """Add a last covariate, the pair's previous outcome in `fitted`, and condition on time 0.

    Without `fitted` the covariate is 0 throughout, as a forecast simulates its own.
    """
    lag, is_first = np.zeros(len(pairs)), np.zeros(len(pairs), bool)
    if fitted is not None:
        layer, *cell = pairs.cells
        lag, is_first = fitted.matrix(fitted.recorded)[layer - 1, *cell], layer == 0
    is_unknown = is_first | np.isnan(pairs.offset)
    return dataclasses.replace(
        pairs,
        outcome=np.where(is_first, np.nan, pairs.outcome),
        covariates=np.where(is_unknown[:, None], np.nan, np.column_stack([pairs.covariates, lag])),
        offset=np.where(is_unknown, np.nan, pairs.offset),
        conditioned=np.where(is_first, pairs.outcome, np.nan),
    )
