"""Evaluating a formula on rows of pairs, learning its coding once and then reusing it."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor, Term
from pandas.api.types import is_numeric_dtype

from glnem_jax import machine

from .columns import not_a_number, unseen_level
from .formula import ParsedFormula, RefusedTerm, limit_columns
from .labels import as_text, name_pair
from .layout import Layout
from .transforms import FUNCTIONS, evaluate_factor, node_terms
from .variables import Variables

_RESAMPLED = 2000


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

    def alone(self, rows: np.ndarray) -> Rows:
        """Some rows as if there were no other pairs or nodes: each has two nodes of its own."""
        places = np.append(self.places("source")[rows], self.places("target")[rows])
        dyad, node = (
            {name: column.iloc[at].reset_index(drop=True) for name, column in columns.items()}
            for columns, at in ((self.dyad, rows), (self.node, places))
        )
        source, target = np.arange(len(places)).reshape(2, -1)
        return Rows(self.layout, self.labels[places % len(self.labels)], source, target, dyad, node)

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
    factors: dict[Factor, Any]
    """The values that the columns were made from."""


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
    states = {} if spec is None else spec.transform_state
    factors = dict.fromkeys(f for term in parsed.terms for f in term.factors if not _is_number(f))
    names = _names(variables, rows, mask, variables.dyad) | dict(stand_ins or {})
    for name in variables.dyad if spec is None else ():
        if isinstance(names[name].dtype, pd.CategoricalDtype):
            names[name] = names[name].cat.remove_unused_categories()
    values = {factor: _evaluate(factor, names, states, rows, mask) for factor in factors}
    if spec is None:
        _require_few_columns(parsed.terms, values)
        # Formulaic is left to look the values up, code their levels and multiply them.
        terms = [
            Term(f if _is_number(f) else Factor(f.expr, eval_method="lookup") for f in term.factors)
            for term in parsed.terms
        ]
        formula = SimpleFormula(terms, _ordering="none")
        spec = ModelSpec(formula, na_action="ignore", output="pandas", transform_state=states)
    context = {factor.expr: value for factor, value in values.items()}
    materializer = PandasMaterializer(pd.DataFrame(index=range(mask.sum())), context=context)
    with _evaluating("terms"):
        matrix: Any = materializer.get_model_matrix(spec)
        columns = matrix.__wrapped__.astype(float)

    positions = np.flatnonzero(mask)
    faults = {name: ~np.isfinite(columns[name].to_numpy()) for name in columns}
    unseen = None
    # Formulaic codes an unknown level as all zeros, which would pass for the reference level.
    for name, levels in factor_levels(matrix.model_spec).items():
        (cells,) = _columns(context[name])
        faults[name] = ~cells.isin(levels).to_numpy()
        if unseen is None and (outside := faults[name] & cells.notna().to_numpy()).any():
            row = int(outside.argmax())
            unseen = unseen_level(name, cells.iloc[row], rows.name(int(positions[row])), levels)
    gaps = {}
    for name, fault in faults.items():
        if fault.any():
            gaps[name] = np.zeros(len(mask), dtype=bool)
            gaps[name][positions[fault]] = True
    return Evaluation(matrix.model_spec, columns, gaps, unseen, values)


def _is_number(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _names(
    variables: Variables, rows: Rows, mask: np.ndarray, dyad: Iterable[str]
) -> dict[str, Any]:
    """What a formula can refer to on the rows in `mask`, with the columns `dyad`."""
    return {
        **FUNCTIONS,
        **variables.context,
        **node_terms(rows.places("source")[mask], rows.places("target")[mask], rows.n_places),
        **rows.node,
        **{name: pd.Series(rows.dyad[name].array[mask], name=name, copy=False) for name in dyad},
    }


def _evaluate(
    factor: Factor, names: Mapping[str, Any], states: dict[str, Any], rows: Rows, mask: np.ndarray
) -> Any:
    n_pairs = int(mask.sum())
    with _evaluating(repr(factor.expr)):
        values = evaluate_factor(factor, names, states, min(n_pairs, rows.n_places))
        if any(len(column) != n_pairs for column in _columns(values)):
            raise ValueError("It must give one value for each pair.")
    return values


def _columns(values: Any) -> list[pd.Series]:
    """A factor's values as columns, before any levels are coded."""
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        return [column for part in values.values() for column in _columns(part)]
    if np.ndim(values) == 2:
        return [column for _, column in pd.DataFrame(values, copy=False).items()]
    return [pd.Series(values, copy=False)]


def _require_few_columns(terms: SimpleFormula, values: Mapping[Factor, Any]) -> None:
    """Count the columns before any is made."""
    levels, widths = {}, {}
    for factor, value in values.items():
        columns, about = _columns(value), getattr(value, "__formulaic_metadata__", None)
        is_declared = about is not None and about.kind is Factor.Kind.CATEGORICAL
        if is_declared or not is_numeric_dtype(columns[0]):
            levels[factor] = columns[0].nunique()
        widths[factor] = levels.get(factor, len(columns))
    # A term spans the contrasts of each subset of its categorical factors, and terms share those.
    spanned: dict[frozenset[Factor], int] = {}
    for term in terms:
        factors = [factor for factor in term.factors if factor in values]
        limit_columns(math.prod(widths[f] for f in factors), f"The term {str(term)!r}")
        choices = ([f, None] if levels.get(f, 0) > 1 else [f] for f in factors)
        for choice in itertools.product(*choices):
            chosen = frozenset(f for f in choice if f is not None)
            spanned[chosen] = math.prod(widths[f] - (f in levels) for f in chosen)
    count = sum(spanned.values())
    limit_columns(count, "The formula")
    rows = max((len(_columns(each)[0]) for each in values.values()), default=0)
    if (needed := 3 * 8 * rows * count) > machine.total_memory():  # They are copied twice.
        raise MemoryError(
            f"The formula's {count:,} columns on {rows:,} pairs would need {needed / 1e9:,.1f} GB "
            "of memory, which is more than this process may use. Use fewer terms or levels."
        )


def require_rowwise(
    factors: Mapping[Factor, Any],
    states: dict[str, Any],
    variables: Variables,
    rows: Rows,
    used: np.ndarray,
) -> None:
    """Refuse a factor such as ``x.rank()``, which would mean something else on other rows.

    The test is whether pairs keep their values without the other pairs and nodes: a shuffled
    sample of them, and alone the first, the last, and those with the extreme values.
    """
    positions = np.flatnonzero(used)
    sample = np.random.default_rng(0).integers(len(positions), size=_RESAMPLED)
    for factor, values in factors.items():
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            continue
        problem = (
            f"{factor.expr!r} depends on the other rows or nodes, so new ones cannot be coded "
            "alike. Compute it as a column of the table."
        )
        columns, singles = _columns(values), {0, len(positions) - 1}
        if is_numeric_dtype(columns[0]) and columns[0].notna().any():
            singles |= {int(columns[0].argmin()), int(columns[0].argmax())}
        for chosen in (sample, *(np.array([row]) for row in singles)):
            few, mask = rows.alone(positions[chosen]), np.ones(len(chosen), bool)
            try:
                again = _evaluate(factor, _names(variables, few, mask, few.dyad), states, few, mask)
            except ValueError as error:
                raise RefusedTerm(f"{problem} {error}") from error
            pairs = itertools.zip_longest(columns, _columns(again))
            if not all(_is_repeated(before, chosen, after) for before, after in pairs):
                raise RefusedTerm(problem)


def _is_repeated(before: pd.Series | None, rows: np.ndarray, after: pd.Series | None) -> bool:
    if before is None or after is None:
        return False
    if not (is_numeric_dtype(before) and is_numeric_dtype(after)):
        return before.iloc[rows].reset_index(drop=True).astype(object).equals(after.astype(object))
    numbers = before.to_numpy(float)
    slack = 1e-6 * np.ptp(finite) if len(finite := numbers[np.isfinite(numbers)]) else 0
    return np.allclose(numbers[rows], after.to_numpy(float), 1e-12, slack, equal_nan=True)


def factor_levels(spec: ModelSpec) -> dict[str, list[Any]]:
    """The levels of each categorical factor."""
    states = {name: state for name, (_, state) in spec.encoder_state.items()}
    return {name: state["categories"] for name, state in states.items() if "categories" in state}


def evaluate_outcome(
    outcome: Factor, variables: Variables, rows: Rows, state: dict[str, Any]
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """The outcome, NaN where any of its columns is empty, and its levels if it is ordinal.

    It learns into `state` if that is empty, and otherwise reuses it.
    """
    known = np.logical_and.reduce([rows.dyad[name].notna() for name in variables.outcome])
    result = np.full(len(known), np.nan)
    if not known.any():
        return result, None
    is_learning = not state
    found = _evaluate(
        outcome, _names(variables, rows, known, variables.outcome), state, rows, known
    )
    with _evaluating(repr(outcome.expr)):
        values = pd.Series(getattr(found, "__wrapped__", found), name=outcome.expr)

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
    if is_learning:
        require_rowwise({outcome: found}, state, variables, rows, known)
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
        except RefusedTerm, MemoryError:
            raise
        except Exception as error:  # A formula is code, so it can fail in any way.
            raise ValueError(f"The formula's {what} cannot be evaluated. {error}") from error
