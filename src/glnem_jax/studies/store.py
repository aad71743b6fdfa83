"""Finished batches on disk."""

import json
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from glnem_jax.results.checks import FitWarning
from glnem_jax.results.files import UNREADABLE, check_writable, replacing
from glnem_jax.results.identity import fingerprint
from glnem_jax.studies.design import Blueprint
from glnem_jax.studies.scoring import Row
from glnem_jax.studies.settings import METHODS, Recipe
from glnem_jax.studies.table import tabulate

_BATCHES = "batch-*.json"


class Store:
    """The saved rows of one design and recipe.

    Their folder is named by a digest of everything that decides them, so other designs or
    settings can share the directory, and cannot be mistaken for these.
    """

    def __init__(
        self, directory: str | os.PathLike[str], blueprint: Blueprint, recipe: Recipe
    ) -> None:
        digest = fingerprint(blueprint.fingerprint, recipe)[:16]
        name = re.sub(r"[^A-Za-z0-9_-]+", "-", blueprint.design.name)[:60]
        self.folder = Path(directory).expanduser() / f"{name}-{digest}"
        self.folder.mkdir(parents=True, exist_ok=True)
        check_writable(self.folder / "batch.json")

    def read(self) -> dict[int, list[Row]]:
        """Return the rows of each finished replicate, once even if two runs both made it."""
        return _read(self.folder)

    def write(self, replicates: Sequence[int], rows: list[Row]) -> None:
        """Save a batch. If that fails, warn and let the study go on."""
        try:
            with replacing(self.folder / f"batch-{replicates[0]}-{replicates[-1]}.json") as file:
                file.write(json.dumps(rows).encode())
        except OSError as error:
            message = f"The study goes on, but a batch is only in its table. {error}"
            warnings.warn(message, FitWarning, stacklevel=3)


def load(directory: str | os.PathLike[str]) -> pd.DataFrame:
    """Return the table of all that `study` has stored in a directory, or in one of its folders.

    Nothing is fitted, and any release may have stored it. `design` is the name of a row's folder,
    so that results from other data, models or settings stay apart. Labels are not stored.
    """
    directory = Path(directory).expanduser().resolve()
    folders = sorted({path.parent for path in directory.rglob(_BATCHES)})
    if not folders:
        raise FileNotFoundError(f"No study is stored in {directory}. Pass the study's directory=.")
    names = [f.relative_to(directory).as_posix() if f != directory else f.name for f in folders]
    rows = ([row for each in _read(folder).values() for row in each] for folder in folders)
    return tabulate(dict(zip(names, rows, strict=True)), {}, METHODS)


def _read(folder: Path) -> dict[int, list[Row]]:
    found: dict[int, list[Row]] = {}
    for path in sorted(folder.glob(_BATCHES)):
        batch: dict[int, list[Row]] = {}
        try:
            for row in json.loads(path.read_text("utf-8")):
                batch.setdefault(row["replicate"], []).append(row)
        except UNREADABLE as error:
            raise ValueError(f"{path} is damaged. Delete it to run its batch again.") from error
        found = batch | found
    return found
