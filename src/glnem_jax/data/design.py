"""From a formula and a network to checked arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from pandas.api.types import is_numeric_dtype

from glnem_jax.model.edges import Edges

from . import lags, rank
from .coding import (
    Evaluation,
    Rows,
    evaluate_outcome,
    evaluate_terms,
    factor_levels,
    require_rowwise,
)
from .columns import for_formula, not_a_number, take_or
from .formula import ParsedFormula, parse_formula
from .labels import label_pairs, name_pair
from .listing import Listing
from .messages import counted
from .network import Network
from .new_rows import read_new_rows
from .nodes import NodesLike
from .pairs import Pairs
from .tables import TableLike
from .variables import Variables, find_variables, with_numbers


@dataclass(frozen=True)
class _Coding:
    """All that was learned from the fitted pairs, and is needed to treat new ones alike."""

    parsed: ParsedFormula
    variables: Variables
    spec: ModelSpec
    outcome_state: dict[str, Any]
    missing: str
    persistence: bool


@dataclass(frozen=True, eq=False)
class Design:
    """A formula evaluated on every possible pair of a network. See `build_design`.

    Attributes
    ----------
    pairs : Pairs
        One row for each pair that can exist, ordered by layer, source and then target.
    terms : tuple of str
        The names of the covariates' columns, ``Intercept`` first and any ``persistence`` last.
    outcome_levels : tuple of str or None
        The labels of an ordered categorical outcome, which is coded 0, 1, 2, ...
    counts : dict
        The number of pairs ``"used"``, ``"unobserved"``, ``"impossible"``,
        ``"self pairs left out"``, ``"dropped for missing covariates"`` and, under persistence,
        ``"conditioned on"``.
    edges : Edges or None
        If set, the design is *sparse*: `pairs` has the listed pairs and only some of the zeros.
    """

    formula: str
    network: Network = field(repr=False)
    pairs: Pairs = field(repr=False)
    terms: tuple[str, ...]
    outcome_levels: tuple[str, ...] | None
    counts: dict[str, int]
    _coding: _Coding = field(repr=False)
    edges: Edges | None = field(default=None, repr=False, kw_only=True)

    @property
    def outcome_name(self) -> str:
        """The left side of the formula."""
        return self._coding.parsed.outcome.expr

    @property
    def has_intercept(self) -> bool:
        """Whether the first term is the intercept."""
        return self._coding.parsed.has_intercept

    @property
    def uses_context(self) -> bool:
        """Whether the formula took a name from `context`, so that its text cannot rebuild it."""
        return bool(self._coding.variables.context)

    @property
    def has_persistence(self) -> bool:
        """Whether the last term is each pair's previous outcome."""
        return self._coding.persistence

    @property
    def coefficients(self) -> tuple[str, ...]:
        """The names of beta: the `terms`, with an intercept for each layer if there are any."""
        layers = self.network.layout.layers
        if layers is None or not self.has_intercept:
            return self.terms
        return (*(f"{self.terms[0]}[{label}]" for label in layers.labels), *self.terms[1:])

    @property
    def evaluated(self) -> Design:
        """This design, with what its formula learned. One read from a file has to relearn it."""
        return self

    def describe_pair(self, row: int, pairs: Pairs | None = None) -> str:
        """A row of `pairs`, by default the fitted ones, as messages show it: ``('ECU', 'PHL')``."""
        pairs = self.pairs if pairs is None else pairs
        ends = name_pair(self.network.labels, pairs.source[row], pairs.target[row])
        return ends + pairs.layout.where(pairs.layer, row)

    def label(self, pairs: Pairs) -> pd.DataFrame:
        """The ``source`` and ``target`` of some pairs, and their ``layer`` or ``time`` if any."""
        return label_pairs(
            self.network.labels, pairs.layout, pairs.source, pairs.target, pairs.layer
        )

    def node_averaged_rank(self) -> int:
        """The rank of the (node, term) matrix of each node's mean covariates.

        If it equals the number of `coefficients`, they are identified alongside a centred
        latent structure. The condition is sufficient, not necessary.
        """
        return rank.node_averaged_rank(self.pairs, self.has_intercept)

    def new_pairs(
        self,
        table: TableLike,
        *,
        nodes: NodesLike = None,
        source: str | None = None,
        target: str | None = None,
        times: tuple[Any, ...] | None = None,
    ) -> Pairs:
        """Code new rows as the fitted ones were, keeping their order and orientation.

        Parameters
        ----------
        table : path or data frame
            Pairs of the network's nodes, with the dyad columns that the formula uses. The outcome
            is optional. A row with no outcome and a missing covariate has NaN covariates.
        nodes : path or data frame, optional
            Changed node covariates, for any of the nodes and any of the columns. A bipartite
            network also takes a table for each side, as its constructor does.
        source, target : str, optional
            The columns of `table` that hold the labels. The default is those that the network was
            read from, or else ``source`` and ``target``.
        times : tuple, optional
            Times after the network's last, which the rows are then of. Any covariate that is not
            given is as it was at the last time.
        """
        coding = self._coding
        parsed, variables = coding.parsed, coding.variables
        listing, is_later = self.network._listing, times is not None
        listing = listing if times is None else listing.carried_to(times)
        rows = read_new_rows(table, nodes, source, target, listing, variables, is_later)
        outcome = np.full(len(rows.source), np.nan)
        if all(name in rows.dyad for name in variables.outcome):
            outcome, _ = evaluate_outcome(parsed.outcome, variables, rows, coding.outcome_state)
        gaps = rows.gaps(variables)
        complete = ~_any(gaps, len(outcome))
        parts = []
        if complete.any():
            evaluation = evaluate_terms(parsed, variables, rows, complete, coding.spec)
            if evaluation.unseen:
                raise ValueError(evaluation.unseen)
            gaps = _merged(gaps, evaluation.gaps)
            parts.append((complete, evaluation))
        if coding.missing == "error":
            _refuse_gaps(gaps, ~np.isnan(outcome), rows, variables)
        n_terms = len(self.terms) - coding.persistence
        pairs = _assemble(rows, outcome, parts, gaps, n_terms, variables.trials)
        if coding.persistence:
            return lags.with_lag(pairs, None if is_later else self.pairs)
        return pairs


def build_design(
    formula: str,
    network: Network,
    *,
    missing: Literal["error", "drop"] = "error",
    trials: str | None = None,
    context: Mapping[str, Any] | None = None,
    persistence: bool = False,
    keys: np.ndarray | None = None,
) -> Design:
    """Evaluate a formula on every pair of a network, and check the result.

    Levels, means and scales are learned from the pairs that are used, so unobserved and dropped
    pairs have no influence on them. Inside a node term they are learned from the nodes.

    Parameters
    ----------
    formula : str
        Formulaic's syntax, with ``offset`` and the node terms. A formula is code: see
        `is_plain_formula` before evaluating one that someone else wrote.
    network : Network
    missing : {"error", "drop"}
        What to do with an observed pair that has a missing or infinite covariate.
    trials : str, optional
        The dyad column that holds the binomial number of trials.
    context : mapping, optional
        Further functions and constants for the formula. Columns take precedence.
    persistence : bool
        Whether to add each pair's outcome at the time before as a last term.
    keys : array, optional
        Evaluate only these pairs.

    Examples
    --------
    >>> network = Network.from_adjacency(np.array([[0, 1, 0], [1, 0, 2], [0, 2, 0]]))
    >>> build_design("y ~ 1", network).pairs.outcome
    array([1., 0., 2.])
    """
    if not isinstance(network, Network):
        raise TypeError(
            f"Expected a Network, but got {type(network).__name__}. Build one with "
            "Network.from_dyads, from_edges, from_adjacency or from_networkx."
        )
    if missing not in ("error", "drop"):
        raise ValueError(f"missing= must be 'error' or 'drop', not {missing!r}.")
    listing = network._listing
    lags.check_option(listing.layout, "persistence", persistence)
    parsed = parse_formula(formula, [name for name in listing.values if name != trials])
    if (listing := with_numbers(listing, parsed)) is not network._listing:
        network = Network(listing)
    variables = find_variables(parsed, listing, trials, context or {})
    listing.refuse_absent(list(variables.outcome))
    rows = all_rows(listing, variables, keys)

    outcome_state: dict[str, Any] = {}
    outcome, levels = evaluate_outcome(parsed.outcome, variables, rows, outcome_state)
    observed = ~np.isnan(outcome)
    if not observed.any():
        raise ValueError(f"The outcome {parsed.outcome.expr!r} is empty for every pair.")
    listing.refuse_edge_list(list(variables.outcome))

    used, fitted, gaps = _learn_coding(parsed, variables, rows, observed, missing)
    parts = [(used, fitted)]
    if (others := ~used & ~_any(gaps, len(used))).any():
        evaluation = evaluate_terms(parsed, variables, rows, others, fitted.spec)
        gaps = _merged(gaps, evaluation.gaps)
        parts.append((others, evaluation))

    terms = tuple(fitted.columns.columns[: fitted.columns.shape[1] - parsed.n_offsets])
    pairs = _assemble(rows, outcome, parts, gaps, len(terms), trials)
    rank.refuse_constant([name for name, v in factor_levels(fitted.spec).items() if len(v) < 2])
    if persistence:
        lags.require_complete(pairs, listing, "persistence")
        if lags.PERSISTENCE in terms:
            raise ValueError(f"persistence=True adds a term {lags.PERSISTENCE!r}. Rename yours.")
        pairs, terms = lags.with_lag(pairs, pairs), (*terms, lags.PERSISTENCE)
    modelled = ~np.isnan(pairs.outcome)
    if not modelled.any():
        raise ValueError(
            "persistence=True conditions on the first time, and no later one is observed."
        )
    rank.require_full_rank(pairs, modelled, terms, parsed.has_intercept)
    counts = {
        "used": int(modelled.sum()),
        "unobserved": int((~observed).sum()),
        "impossible": len(listing.impossible),
        "self pairs left out": listing.n_self_left_out,
        "dropped for missing covariates": int((observed & ~used).sum()),
    }
    if persistence:
        counts["conditioned on"] = int((used & ~modelled).sum())
    coding = _Coding(parsed, variables, fitted.spec, outcome_state, missing, bool(persistence))
    return Design(formula, network, pairs, terms, levels, counts, coding)


def all_rows(listing: Listing, variables: Variables, keys: np.ndarray | None = None) -> Rows:
    """Every possible pair, or those of `keys`, with the columns that the model reads."""
    names = [*variables.outcome, *variables.dyad]
    if variables.trials is not None:
        names.append(variables.trials)
        if not is_numeric_dtype(trials := listing.values[variables.trials]):
            raise ValueError(not_a_number(trials, listing.name_listed))
    keys, layout = listing.all_keys() if keys is None else keys, listing.layout
    listed = listing.rows_of(keys)
    zeros = listing.unlisted == "zero" and listing.n_unlisted > 0
    unknown = (listed < 0) & listing.is_absent(keys)
    dyad = {}
    for name in names:
        column = for_formula(listing.values[name])
        if is_numeric_dtype(column):
            cells = pd.Series(take_or(column.to_numpy(), listed, 0 if zeros else np.nan))
        else:
            fill = _zero_level(listing.values[name], listing) if zeros else -1
            codes = take_or(column.cat.codes.to_numpy(), listed, fill)
            cells = pd.Series(pd.Categorical.from_codes(codes, dtype=column.dtype))
        dyad[name] = cells.mask(unknown) if unknown.any() else cells
    node = listing.node_columns(variables.node)
    return Rows(layout, listing.labels, *layout.ends(keys), dyad, node, layout.layer_of(keys))


def _zero_level(column: pd.Series, listing: Listing) -> int:
    """The code that an edge list's categorical outcome has on the unlisted pairs."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        raise ValueError(not_a_number(column, listing.name_listed))
    if not (zero := column.cat.categories.isin([0, "0"])).any():
        raise ValueError(
            f"Pairs that are not in an edge list are 0, which is not a level of {column.name!r}. "
            "Add the level 0, or list every pair and use Network.from_dyads."
        )
    return int(zero.argmax())


def _learn_coding(
    parsed: ParsedFormula, variables: Variables, rows: Rows, observed: np.ndarray, missing: str
) -> tuple[np.ndarray, Evaluation, dict[str, np.ndarray]]:
    """The pairs that can be used, the terms evaluated on them, and the gaps that were found."""
    gaps = rows.gaps(variables)
    # Gaps such as log(0) show only after evaluation. The coding is then learned again without them.
    while (used := observed & ~_any(gaps, len(observed))).any():
        fitted = evaluate_terms(parsed, variables, rows, used)
        require_rowwise(fitted.factors, fitted.spec.transform_state, variables, rows, used)
        gaps = _merged(gaps, fitted.gaps)
        if missing == "error" and (observed & ~_any(gaps, len(observed))).any():
            _refuse_gaps(gaps, observed, rows, variables)
        if not fitted.gaps:
            return used, fitted, gaps
    raise ValueError(
        "No observed pair has all its covariates: "
        f"{_describe_gaps(gaps, observed, rows, variables)}. Correct or remove those terms. "
        "(scale() and poly() of a constant column are not finite.)"
    )


def _any(gaps: dict[str, np.ndarray], n_rows: int) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(n_rows, dtype=bool), *gaps.values()])


def _merged(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return first | {name: gap | first.get(name, False) for name, gap in second.items()}


def _describe_gaps(
    gaps: dict[str, np.ndarray], observed: np.ndarray, rows: Rows, variables: Variables
) -> str:
    parts = []
    for name, gap in gaps.items():
        if (gap := gap & observed).any():
            row = int(gap.argmax())
            example = rows.name(row)
            if name in rows.node:
                ends = rows.nodes_read(name, variables)[:, row]
                node = ends[rows.node[name].iloc[ends].isna().argmax()] % len(rows.labels)
                example = f"those of the node {rows.labels[node]!r}"
                example += rows.layout.where(rows.layer, row)
            parts.append(f"{name!r} on {counted(int(gap.sum()), 'pair')}, such as {example}")
    return "; ".join(parts)


def _refuse_gaps(
    gaps: dict[str, np.ndarray], observed: np.ndarray, rows: Rows, variables: Variables
) -> None:
    if count := int((_any(gaps, len(observed)) & observed).sum()):
        raise ValueError(
            f"A covariate is missing or infinite on {count:,} of "
            f"{counted(int(observed.sum()), 'observed pair')}: "
            f"{_describe_gaps(gaps, observed, rows, variables)}. Fill in the values (the logarithm "
            "of 0 is infinite), or pass missing='drop' to leave those pairs out."
        )


def _assemble(
    rows: Rows,
    outcome: np.ndarray,
    parts: list[tuple[np.ndarray, Evaluation]],
    gaps: dict[str, np.ndarray],
    n_terms: int,
    trials: str | None,
) -> Pairs:
    """Put the evaluated parts together, with NaN throughout any row that has a gap."""
    counts = None if trials is None else rows.dyad[trials].to_numpy(copy=True)
    if counts is not None and (bad := (counts < 0) | (np.floor(counts) < counts)).any():
        raise ValueError(
            f"The number of trials must be a whole number, 0 or more, but {trials!r} is "
            f"{counts[bad][0]:g} for {rows.name(int(bad.argmax()))}. Correct it, or leave it empty."
        )
    covariates = np.empty((len(outcome), n_terms))
    offset = np.empty(len(outcome))
    for mask, evaluation in parts:
        columns = [column.to_numpy() for _, column in evaluation.columns.items()]
        for j, column in enumerate(columns[:n_terms]):
            covariates[:, j][mask] = column
        with np.errstate(invalid="ignore"):
            offset[mask] = sum(columns[n_terms:])
    unusable = _any(gaps, len(outcome))
    covariates[unusable] = offset[unusable] = np.nan
    return Pairs(
        source=rows.source,
        target=rows.target,
        outcome=np.where(unusable, np.nan, outcome),
        covariates=covariates,
        offset=offset,
        trials=counts,
        layout=rows.layout,
        layer=rows.layer,
    )
