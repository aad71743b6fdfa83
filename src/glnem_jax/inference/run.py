"""The progress of a set of chains, as plain arrays that can be saved and continued."""

import dataclasses
import json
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

    def cut(self, count: int) -> tuple[tuple[Draws, ...], tuple[Draws, ...]]:
        """Return views of the pieces that hold the first `count` draws, and of the rest."""
        first, rest = [], []
        for piece in self.pieces:
            length = len(piece.log_likelihood)
            first.append(piece if length <= count else select(piece, slice(count)))
            if length > count:
                rest.append(select(piece, slice(count, None)))
            count = max(count - length, 0)
        return tuple(first), tuple(rest)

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
    def fresh(cls, chains: int, draws: int, double: bool) -> Run:
        return cls([Progress({}, 0, ())] * chains, draws, double)

    @property
    def stored(self) -> int:
        """The number of draws that every chain has."""
        return min(chain.stored for chain in self.chains)

    def draws(self, *, positions: bool = True) -> Draws:
        """Return a copy of the draws that every chain has, with axes (chain, draw).

        Without `positions`, which take nearly all the room, the vectors have no nodes.
        """
        chains = list(self.chains)
        if not positions:
            chains = [c._replace(pieces=tuple(map(_without_positions, c.pieces))) for c in chains]
        return dataclasses.replace(self, chains=chains).take()

    def with_draws(self, draws: Draws | None) -> Run:
        """Return a copy that holds these draws, with axes (chain, draw), or none."""
        chains = [
            chain._replace(pieces=() if draws is None else (select(draws, index),))
            for index, chain in enumerate(self.chains)
        ]
        return dataclasses.replace(self, chains=chains, timings=dict(self.timings))

    def take(self, count: int | None = None) -> Draws:
        """Remove and return each chain's first `count` draws, or as many as every chain has.

        They move one chain at a time, so that a large run is never held twice.
        """
        shape = len(self.chains), self.stored if count is None else count
        taken = jax.tree.map(
            lambda x: np.empty(shape + x.shape[1:], x.dtype), self.chains[0].pieces[0]
        )
        for index, chain in enumerate(self.chains):
            first, rest = chain.cut(shape[1])
            jax.tree.map(lambda to, *x: np.concatenate(x, out=to), select(taken, index), *first)
            self.chains[index] = chain._replace(pieces=jax.tree.map(np.copy, rest))
        return taken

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
    def from_arrays(cls, arrays: dict[str, np.ndarray], like: Draws | None = None) -> Run:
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
