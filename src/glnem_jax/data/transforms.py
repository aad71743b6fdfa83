"""The functions that a formula can call, beyond or in place of formulaic's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.materializers import FactorValues
from formulaic.parser.types import Factor
from formulaic.utils.stateful_transforms import stateful_transform
from pandas.api.types import is_numeric_dtype

from glnem_jax.model.edges import FACTORS

TRANSFORMS: dict[str, Any] = transforms.TRANSFORMS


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


def _learning_from_finite(transform: Callable) -> Callable:
    """Keep one missing or infinite value from spoiling a transform's mean, scale or knots."""

    def wrapped(data: Any, *args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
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
    return TRANSFORMS["C"](_whole(pd.Series(data)), *args, **kwargs)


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
        name: _learning_from_finite(TRANSFORMS[name])
        for name in ("scale", "center", "standardize", "poly", "bs", "cr", "cc", "cs")
    },
    "C": _categorical,
    "offset": _offset,
    "sqrt": np.sqrt,
}
