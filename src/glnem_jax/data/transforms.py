"""The functions that a formula can call, and calling them so that they keep what they learn."""

import ast
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.materializers import FactorValues
from formulaic.parser.types import Factor
from formulaic.utils.stateful_transforms import stateful_transform
from pandas.api.types import is_numeric_dtype

from glnem_jax.model.edges import FACTORS

from .formula import RefusedTerm, limit_columns, syntax_tree

TRANSFORMS: dict[str, Any] = transforms.TRANSFORMS
_LOOPS = ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def evaluate_factor(
    factor: Factor, names: Mapping[str, Any], states: dict[str, Any], n_rows: int
) -> Any:
    """A factor's values. It learns into `states` the first time, and reuses that afterwards.

    What is learned is each transform's state, and each summary of the `n_rows` rows, such as
    ``np.max(x)``. Formulaic's own evaluation keeps no summaries, and files states under a call's
    text, so that it confuses similar column names and forgets a call that is written twice.
    """
    is_learning, numbers = factor.expr not in states, itertools.count()
    state = states.setdefault(factor.expr, {})

    def call(number: int, function: Callable, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(function, "__is_stateful_transform__", False):
            return function(*args, _state=state.setdefault(number, {}), _context=names, **kwargs)
        if number in state:
            return state[number]
        value = function(*args, **kwargs)
        is_summary = np.isscalar(value) or (isinstance(value, np.ndarray) and value.size < n_rows)
        if is_learning and is_summary and function is not len:
            state[number] = value
        return value

    class Remembering(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, _LOOPS):  # A call in one has a value for each row.
                return node
            self.generic_visit(node)
            if isinstance(node, ast.Call):
                node.args = [ast.Constant(next(numbers)), node.func, *node.args]
                node.func = ast.Name("<call>", ast.Load())
            return node

    tree: Any = Remembering().visit(syntax_tree(factor))
    code = compile(ast.fix_missing_locations(ast.Expression(tree)), "<formula>", "eval")
    return eval(code, {**names, "<call>": call})


def node_terms(source: np.ndarray, target: np.ndarray, n_nodes: int) -> dict[str, Callable]:
    """Functions that turn one value for each node into one value for each of these pairs."""

    def one_each(values: Any) -> Any:
        if np.shape(values) != (n_nodes,):
            raise ValueError("a node term takes one value for each node")
        return values

    def numeric(combine: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Callable:
        def term(values: Any) -> np.ndarray:
            if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
                raise ValueError(
                    "this node term needs numbers; for categories use match(x), or an indicator "
                    "such as nodesum(x == 'a')"
                )
            numbers = np.asarray(one_each(values), dtype=float)
            return combine(numbers[source], numbers[target])

        return term

    def match(values: Any) -> np.ndarray:
        codes = pd.factorize(pd.Series(one_each(values)))[0]
        first, second = codes[source], codes[target]
        return np.where((first < 0) | (second < 0), np.nan, first == second)

    def at(nodes: np.ndarray) -> Callable:
        def term(values: Any) -> Any:
            column = pd.Series(getattr(one_each(values), "__wrapped__", values))
            column = column.iloc[nodes].reset_index(drop=True)
            if isinstance(column.dtype, pd.CategoricalDtype):
                # A level that only the other side has would be a column of zeros.
                column = column.cat.remove_unused_categories()
            about = getattr(values, "__formulaic_metadata__", None)
            if about is not None and about.kind is Factor.Kind.CATEGORICAL:  # Made by C().
                return FactorValues(_whole(column), metadata=about)
            return column.astype(float) if is_numeric_dtype(column) else column

        return term

    return {
        "sender": at(source),
        "receiver": at(target),
        **{name: numeric(combine) for name, combine in FACTORS.items() if name != "match"},
        "match": match,
    }


def _learning_from_finite(name: str) -> Callable:
    """Keep one missing or infinite value from spoiling a transform's mean, scale or knots."""
    transform, is_basis = TRANSFORMS[name], name not in ("scale", "center", "standardize")

    def wrapped(data: Any, *args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
        for size in (*args[:1], kwargs.get("df"), kwargs.get("degree")) if is_basis else ():
            limit_columns(size or 0, f"{name}()")
        if name == "bs" and _state:  # Other rows may lie beyond the fitted ones.
            kwargs.setdefault("extrapolation", "extend")
        values = np.asarray(data, dtype=float)
        finite = np.isfinite(values)
        if values.ndim == 1 and not finite.all():
            if finite.any() and not _state:
                transform(values[finite], *args, _state=_state, **kwargs)
            values = np.where(finite, values, np.nan)
        return transform(values, *args, _state=_state, **kwargs)

    return stateful_transform(wrapped)


def _categorical(data: Any, *args: Any, **kwargs: Any) -> Any:
    """Formulaic's ``C``, with whole numbers named ``2`` and not ``2.0``."""
    if (levels := kwargs.get("levels")) is not None:
        limit_columns(len(levels), "C()")
    return TRANSFORMS["C"](_whole(pd.Series(data)), *args, **kwargs)


def _hashed(data: Any, levels: int, *args: Any, **kwargs: Any) -> Any:
    limit_columns(levels, "hashed()")
    return TRANSFORMS["hashed"](data, levels, *args, **kwargs)


def _refused(message: str) -> Callable:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RefusedTerm(message)

    return refuse


def _whole(values: pd.Series) -> pd.Series:
    if values.dtype == float and (values % 1 == 0).all() and (values.abs() < 2.0**63).all():
        return values.astype(np.int64)
    return values


def _offset(values: Any) -> np.ndarray:
    if np.ndim(values) != 1:
        raise ValueError("an offset takes one number for each pair")
    return np.asarray(values, dtype=float)


FUNCTIONS: dict[str, Any] = {
    **TRANSFORMS,
    **{
        name: _learning_from_finite(name)
        for name in ("scale", "center", "standardize", "poly", "bs", "cr", "cc", "cs")
    },
    "C": _categorical,
    "hashed": _hashed,
    "exp10": lambda x: np.power(10.0, x),  # Formulaic's is x**10.
    "lag": _refused(
        "lag() would take the row above, not the time before. Put the earlier values in a column "
        "of their own; for the outcome's, pass persistence=True."
    ),
    "Q": _refused("Q() is not supported. Put `backticks` around the column's name."),
    "offset": _offset,
    "sqrt": np.sqrt,
}
