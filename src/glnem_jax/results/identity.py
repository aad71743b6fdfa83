"""Telling whether stored results came from exactly these data, this model and these settings."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping, Set
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from jax.extend.core import subjaxprs


def fingerprint(*parts: Any) -> str:
    """Return a digest of the package's version, and of every field and number in `parts`.

    Code counts only if it is among the parts as a `program`.
    """
    digest = hashlib.sha256()
    for piece in _pieces((version("glnem-jax"), parts)):
        digest.update(hashlib.sha256(piece.encode() if isinstance(piece, str) else piece).digest())
    return digest.hexdigest()


def program(traced: Any) -> tuple[str, list[Any]]:
    """Return a traced function's text, and the arrays it closes over, which the text may omit."""
    return traced.lower(lowering_platforms=("cpu",)).as_text(), constants(traced.jaxpr)


def constants(jaxpr: Any) -> list[Any]:
    """Return the arrays that a program closes over, at any depth."""
    return [*jaxpr.consts, *(x for inner in subjaxprs(jaxpr) for x in constants(inner))]


def _pieces(value: Any) -> Iterator[Any]:
    # A repr would not do: it shortens arrays, and Equinox's hides fields that have their default.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield type(value).__qualname__
        yield from _pieces({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    elif isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        yield from _pieces(sorted(items, key=repr))
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _pieces(jax.random.key_data(value))
    elif isinstance(value, np.generic):
        yield repr(value.item())
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield f"{array.dtype} {array.shape}"
        yield repr(array.tolist()) if array.dtype.hasobject else array.ravel().view(np.uint8)
    elif isinstance(value, str):
        yield repr(value)
    else:  # The address of a function, say, differs in each process.
        yield re.sub(r" at 0x\w+", "", repr(value))
