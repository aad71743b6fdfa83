"""Evaluating a formula on rows of pairs, learning its coding once and then reusing it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.utils.stateful_transforms import stateful_eval
from pandas.api.types import is_numeric_dtype

from .columns import not_a_number, unseen_level
from .formula import ParsedFormula
from .labels import as_text, name_pair
from .layout import Layout
from .transforms import FUNCTIONS, node_terms
from .variables import Variables


@dataclass(frozen=True)
class Rows:
    """Pairs with the dyad columns (one value a pair) and node columns (one a node) they need."""

    layout: Layout
    labels: pd.Index
    source: np.ndarray
    target: np.ndarray
    dyad: Mapping[str, pd.Series]
    node: Mapping[str, pd.Series]
    layer: np.ndarray | None = None

    @property
    def n_places(self) -> int:
        """The length of the node columns: they hold each node once, or once for each layer."""
        return max(map(len, self.node.values()), default=len(self.labels))

    def places(self, end: str) -> np.ndarray:
        """Where in the node columns each pair's ``"source"`` or ``"target"`` is."""
        nodes, size = getattr(self, end), len(self.labels)
        return nodes if self.layer is None or self.n_places == size else nodes + size * self.layer

    def name(self, row: int) -> str:
        """A pair, as messages show it."""
        pair = name_pair(self.labels, self.source[row], self.target[row])
        return f"the pair {pair}{self.layout.where(self.layer, row)}"

    def frame(self, names: tuple[str, ...], mask: np.ndarray) -> pd.DataFrame:
        """Some dyad columns on some rows."""
        columns = {name: self.dyad[name].array[mask] for name in names}
        return pd.DataFrame(columns, index=pd.RangeIndex(int(mask.sum())), copy=False)

    def gaps(self, variables: Variables) -> dict[str, np.ndarray]:
        """For each covariate column, the rows on which it is missing.

        They are found before evaluation, since ``x > 0`` would turn a missing ``x`` into False.
        """
        gaps = {name: self.dyad[name].isna().to_numpy() for name in variables.dyad}
        if variables.trials is not None:
            gaps[variables.trials] = ~np.isfinite(self.dyad[variables.trials].to_numpy())
        for name in variables.node:
            missing = self.node[name].isna().to_numpy()
            gaps[name] = missing[self.nodes_read(name, variables)].any(0)
        return gaps

    def nodes_read(self, name: str, variables: Variables) -> np.ndarray:
        """The places at which the formula reads a node column, with shape (end, row)."""
        return np.array([self.places(end) for end in variables.ends[name]])


@dataclass(frozen=True)
class Evaluation:
    """The right side of a formula on some rows."""

    spec: ModelSpec
    columns: pd.DataFrame
    gaps: dict[str, np.ndarray]
    """For each term, the rows of the whole table on which it has no finite value."""
    unseen: str | None
    """The message for the first level that is outside the coding."""


def evaluate_terms(
    parsed: ParsedFormula,
    variables: Variables,
    rows: Rows,
    mask: np.ndarray,
    spec: ModelSpec | None = None,
    stand_ins: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Evaluate the terms on the rows in `mask`, which teach the coding unless `spec` has it.

    `stand_ins` replace node terms by name.
    """
    frame = rows.frame(variables.dyad, mask)
    if spec is None:
        spec = ModelSpec(formula=parsed.terms, na_action="ignore", output="pandas")
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_unused_categories()
    context = {
        **FUNCTIONS,
        **variables.context,
        **node_terms(rows.places("source")[mask], rows.places("target")[mask], rows.n_places),
        **(stand_ins or {}),
        **rows.node,
    }
    materializer = PandasMaterializer(frame, context=context)
    with _evaluating("terms"):
        matrix: Any = materializer.get_model_matrix(spec)
        columns = matrix.__wrapped__.astype(float)

    positions = np.flatnonzero(mask)
    faults = {name: ~np.isfinite(columns[name].to_numpy()) for name in columns}
    unseen = None
    # Formulaic codes an unknown level as all zeros, which would pass for the reference level.
    for name, levels in factor_levels(matrix.model_spec).items():
        values = pd.Series(materializer.factor_cache[name].values.__wrapped__)
        faults[name] = ~values.isin(levels).to_numpy()
        if unseen is None and (outside := faults[name] & values.notna().to_numpy()).any():
            row = int(outside.argmax())
            unseen = unseen_level(name, values.iloc[row], rows.name(int(positions[row])), levels)
    gaps = {}
    for name, fault in faults.items():
        if fault.any():
            gaps[name] = np.zeros(len(mask), dtype=bool)
            gaps[name][positions[fault]] = True
    return Evaluation(matrix.model_spec, columns, gaps, unseen)


def require_rowwise(
    parsed: ParsedFormula, variables: Variables, rows: Rows, used: np.ndarray, fitted: Evaluation
) -> None:
    """Refuse a term such as ``I(x - x.mean())``, which would mean something else on other rows.

    The test is whether the first pair and the last, each alone, get the values they had before.
    """
    advice = (
        "so unobserved and new pairs cannot be coded alike. Use center(), scale() or fixed "
        "numbers, or compute it as a column of the table."
    )
    for end in (0, -1):
        alone = np.zeros_like(used)
        alone[np.flatnonzero(used)[end]] = True
        try:
            again = evaluate_terms(parsed, variables, rows, alone, fitted.spec).columns.iloc[0]
        except ValueError as error:
            raise ValueError(f"A term fails on a single pair, {advice} {error}") from error
        for name, column in fitted.columns.items():
            if not abs(again[name] - column.iloc[end]) <= 1e-6 * column.abs().max():
                raise ValueError(f"The term {name!r} depends on the other rows, {advice}")


def factor_levels(spec: ModelSpec) -> dict[str, list[Any]]:
    """The levels of each categorical factor."""
    states = {name: state for name, (_, state) in spec.encoder_state.items()}
    return {name: state["categories"] for name, state in states.items() if "categories" in state}


def evaluate_outcome(
    outcome: Factor, variables: Variables, rows: Rows, state: dict[str, Any]
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """The outcome, NaN where any of its columns is empty, and its levels if it is ordinal.

    Stateful transforms learn into `state` if it is empty, and otherwise reuse it.
    """
    known = np.logical_and.reduce([rows.dyad[name].notna() for name in variables.outcome])
    result = np.full(len(known), np.nan)
    if not known.any():
        return result, None
    frame = rows.frame(variables.outcome, known)
    if outcome.eval_method is Factor.EvalMethod.LOOKUP:
        values = frame[outcome.expr]
    else:
        names = {**FUNCTIONS, **variables.context, **dict(frame.items())}
        with _evaluating(f"outcome {outcome.expr!r}"):
            values = stateful_eval(outcome.expr, names, None, state, None)
            values = pd.Series(
                getattr(values, "__wrapped__", values), frame.index, name=outcome.expr
            )

    def place(row: int) -> str:
        return rows.name(int(np.flatnonzero(known)[row]))

    levels = None
    if isinstance(values.dtype, pd.CategoricalDtype):
        if values.cat.ordered:
            levels = tuple(map(as_text, values.cat.categories))
            values = values.cat.codes.where(values.notna())
        elif is_numeric_dtype(values.cat.categories):
            values = values.astype(float)
    if not is_numeric_dtype(values):
        raise ValueError(
            f"{not_a_number(values, place)} An outcome must be numbers, True and False, or an "
            "ordered pandas Categorical; a comparison such as I(answer == 'yes') also works."
        )
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    if (bad := ~np.isfinite(numbers)).any():
        raise ValueError(
            f"The outcome {outcome.expr!r} is not finite for {bad.sum():,} of the pairs: it is "
            f"{numbers[bad][0]} for {place(int(bad.argmax()))}. Leave unobserved outcomes empty. "
            "If this is the logarithm of 0, model the outcome itself with a log link."
        )
    result[known] = numbers
    return result, levels


@contextmanager
def _evaluating(what: str) -> Iterator[None]:
    """Silence warnings about values that are checked afterwards, and explain failures."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", DataMismatchWarning)
        warnings.filterwarnings("ignore", "Constructing a Categorical with a dtype and values")
        try:
            yield
        except (FormulaicError, AttributeError, NameError, TypeError, ValueError) as error:
            raise ValueError(f"The formula's {what} cannot be evaluated. {error}") from error
