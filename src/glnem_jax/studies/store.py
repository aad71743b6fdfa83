"""Finished batches on disk."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from glnem_jax.results.files import UNREADABLE, check_writable, replacing
from glnem_jax.studies.design import Blueprint
from glnem_jax.studies.scoring import Row
from glnem_jax.studies.settings import Recipe


class Store:
    """The saved rows of one design and recipe.

    Their folder is named by a digest of everything that decides them, so other designs or
    settings can share the directory, and cannot be mistaken for these.
    """

    def __init__(
        self, directory: str | os.PathLike[str], blueprint: Blueprint, recipe: Recipe
    ) -> None:
        described = repr((version("glnem-jax"), blueprint.fingerprint, recipe))
        digest = hashlib.sha256(described.encode()).hexdigest()[:16]
        name = re.sub(r"[^A-Za-z0-9_-]+", "-", blueprint.design.name)[:60]
        self.folder = Path(directory).expanduser() / f"{name}-{digest}"
        self.folder.mkdir(parents=True, exist_ok=True)
        check_writable(self.folder / "batch.json")

    def read(self) -> dict[int, list[Row]]:
        """Return the rows of each finished replicate, once even if two runs both made it."""
        found: dict[int, list[Row]] = {}
        for path in sorted(self.folder.glob("batch-*.json")):
            batch: dict[int, list[Row]] = {}
            try:
                for row in json.loads(path.read_text("utf-8")):
                    batch.setdefault(row["replicate"], []).append(row)
            except UNREADABLE as error:
                raise ValueError(f"{path} is damaged. Delete it to run its batch again.") from error
            found = batch | found
        return found

    def write(self, replicates: Sequence[int], rows: list[Row]) -> None:
        with replacing(self.folder / f"batch-{replicates[0]}-{replicates[-1]}.json") as temporary:
            temporary.write_text(json.dumps(rows), "utf-8")
