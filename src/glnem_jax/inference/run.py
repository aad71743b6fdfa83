"""The progress of a set of chains, as plain arrays that can be saved and continued."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from glnem_jax.inference.records import Draws


class Progress(NamedTuple):
    """How far one chain has come. It is replaced whole, so any reader sees a consistent chain."""

    state: dict[str, np.ndarray]
    """The leaves of a `Chain` by name; empty before the start."""
    blocks: int
    """Finished blocks of the warm-up schedule."""
    pieces: tuple[Draws, ...]

    @property
    def stored(self) -> int:
        return sum(len(piece.log_likelihood) for piece in self.pieces)

    def first(self, count: int) -> Iterator[Draws]:
        """Yield the pieces, cut short to hold the first `count` draws, without copying them."""
        for piece in self.pieces:
            length = len(piece.log_likelihood)
            yield piece if length <= count else select(piece, slice(count))
            count = max(count - length, 0)

    def joined(self) -> Draws:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self.pieces)


@dataclasses.dataclass
class Run:
    """Everything that `driver.drive` needs to continue where it stopped."""

    chains: list[Progress]
    wanted: int
    """How many draws each chain is to hold."""
    double: bool
    thin: int = 1
    constant: float = 0.0
    """The part of the log likelihood that no parameter changes."""
    timings: dict[str, float] = dataclasses.field(
        default_factory=lambda: {"compile": 0.0, "warmup": 0.0, "draws": 0.0}
    )

    @classmethod
    def fresh(cls, chains: int, draws: int, double: bool) -> "Run":
        return cls([Progress({}, 0, ())] * chains, draws, double)

    @property
    def stored(self) -> int:
        """The number of draws that every chain has."""
        return min(chain.stored for chain in self.chains)

    def draws(self, count: int | None = None, *, positions: bool = True) -> Draws:
        """Return a copy of `count` draws, or all that every chain has, with axes (chain, draw).

        Without `positions`, which take nearly all the room, the vectors have no nodes.
        """
        count = self.stored if count is None else count
        pieces = [piece for chain in self.chains for piece in chain.first(count)]
        if not positions:
            pieces = [_without_positions(piece) for piece in pieces]
        return jax.tree.map(
            lambda *x: np.concatenate(x).reshape(len(self.chains), count, *x[0].shape[1:]), *pieces
        )

    def with_draws(self, draws: Draws | None) -> "Run":
        """Return a copy that holds these draws, with axes (chain, draw), or none."""
        chains = [
            chain._replace(pieces=() if draws is None else (select(draws, index),))
            for index, chain in enumerate(self.chains)
        ]
        return dataclasses.replace(self, chains=chains, timings=dict(self.timings))

    def split(self, count: int | None = None) -> tuple[Draws, "Run"]:
        """Return each chain's first `count` draws, and the run with those that are left over."""
        count = self.stored if count is None else count
        chains = []
        for chain in self.chains:
            is_ahead = chain.stored > count
            rest = [jax.tree.map(lambda x: x[count:].copy(), chain.joined())] if is_ahead else []
            chains.append(chain._replace(pieces=tuple(rest)))
        return self.draws(count), dataclasses.replace(
            self, chains=chains, timings=dict(self.timings)
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the run as named arrays, one of them a JSON header. None needs pickling."""
        chains = list(self.chains)  # Threads may be replacing them.
        arrays: dict[str, np.ndarray] = {}
        header = {name: getattr(self, name) for name in ("wanted", "double", "thin", "constant")}
        header |= {"timings": self.timings, "blocks": [chain.blocks for chain in chains]}
        for index, chain in enumerate(chains):
            arrays |= {f"{index}.chain.{name}": leaf for name, leaf in chain.state.items()}
            if chain.pieces:
                draws = name_leaves(chain.joined())
                arrays |= {f"{index}.draws.{name}": leaf for name, leaf in draws.items()}
        return arrays | {"header": np.array([json.dumps(header)])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], like: Draws | None = None) -> "Run":
        """Undo `to_arrays`. If the run held draws, `like` gives their structure."""

        def under(prefix: str) -> dict[str, np.ndarray]:
            return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

        header, chains = json.loads(str(arrays["header"][0])), []
        for index, blocks in enumerate(header.pop("blocks")):
            draws = under(f"{index}.draws.")
            pieces = (fill_leaves(like, draws),) if draws else ()
            chains.append(Progress(under(f"{index}.chain."), blocks, pieces))
        return cls(chains, **header)


def select(tree: Any, index: Any) -> Any:
    """Index every array of a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def name_leaves(tree: Any) -> dict[str, np.ndarray]:
    """Return a pytree's arrays by their paths."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def fill_leaves(like: Any, leaves: dict[str, np.ndarray]) -> Any:
    """Undo `name_leaves`, given any pytree of the same structure."""
    return jax.tree.map_with_path(lambda path, _: leaves[_name(path)], like)


def _without_positions(draws: Draws) -> Draws:
    parameters = dataclasses.replace(draws.parameters, vectors=draws.parameters.vectors[..., :0])
    return dataclasses.replace(draws, parameters=parameters)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
