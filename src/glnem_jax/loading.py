"""Reading a saved fit of any kind."""

import os
from collections.abc import Mapping
from typing import Any

from glnem_jax.groups import GroupFit
from glnem_jax.groups import saving as group_saving
from glnem_jax.model.families import Family
from glnem_jax.results import archive, saving
from glnem_jax.results.fit import Fit


def load(
    path: str | os.PathLike[str],
    *,
    formula: str | None = None,
    context: Mapping[str, Any] | None = None,
    family: Family | None = None,
) -> Fit | GroupFit:
    """Read a file that `Fit.save` or `GroupFit.save` wrote. Nothing in the file is run.

    Parameters
    ----------
    formula, context
        Needed only to predict new rows, and only if the formula used `context` or calls a function
        that is not known to be harmless. Pass them as they were passed to `fit`.
    family
        Needed if the fit had a family or link of your own. Pass the same family object.
    """
    if context is not None and formula is None:
        raise ValueError("context= needs formula= too, as the saved formula is not run with it.")
    saved = archive.read(path)
    if saved.kind == saving.KIND:
        return Fit(**saving.restore(saved, formula, context, family))
    if saved.kind != group_saving.KIND:
        raise ValueError(f"{path} holds an unknown kind of fit, {saved.kind!r}. Upgrade glnem-jax.")
    if formula is not None or family is not None:
        raise ValueError(f"{path} is a fit of a data matrix, which has no formula or family.")
    return GroupFit(**group_saving.restore(saved))
