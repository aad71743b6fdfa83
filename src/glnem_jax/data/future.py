"""The times that a forecast is asked for, as pairs."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .design import Design, all_rows
from .labels import label_pairs
from .layers import find_layer, later_times, next_times
from .layout import Layers
from .messages import quoted
from .network import Network
from .new_rows import read_pairs
from .nodes import NodesLike
from .pairs import Pairs
from .tables import TableLike

type FutureLike = int | Network | TableLike
"""A number of steps, a network with later times, or a table of pairs at later times."""


class Future(NamedTuple):
    """The rows that were `asked` for, and `every` pair at each time up to the latest of them."""

    asked: Pairs
    every: Pairs


def read_future(
    design: Design, future: FutureLike, nodes: NodesLike, source: str | None, target: str | None
) -> Future:
    """Code the pairs of later times. A covariate that is not given stays as it last was."""
    fitted = design.network.layout.layers
    if fitted is None or fitted.name != "time":
        raise ValueError("Only a longitudinal network can be forecast. Build one with time=.")
    design, table = design.evaluated, None
    if isinstance(future, Network):
        if nodes is not None:
            raise ValueError("A network has its own node covariates, so leave out nodes=.")
        (future, nodes), source, target = _as_tables(design, future, fitted), "source", "target"
    if isinstance(future, numbers.Real):
        times = tuple(next_times(fitted, future))
    else:
        table = read_pairs(future, "the future pairs", source, target, design.network._listing)
        times = tuple(later_times(table, fitted))

    listing = design.network._listing.carried_to(times)
    layout, keys = listing.layout, listing.all_keys()
    ends = label_pairs(listing.labels, layout, *layout.ends(keys), layout.layer_of(keys))
    every = design.new_pairs(ends, nodes=nodes, source="source", target="target", times=times)
    if table is None:
        return Future(every, every)

    asked = design.new_pairs(table, nodes=nodes, source=source, target=target, times=times)
    places, merged = np.searchsorted(keys, asked.keys), dict[str, Any]()
    for name in {"covariates", "offset", "trials"} & set(asked.arrays()):
        merged[name], given = getattr(every, name).copy(), getattr(asked, name)
        merged[name][places] = given
        same = np.isclose(merged[name][places], given, 1e-9, 0, equal_nan=True)
        if not same.all():
            raise ValueError(
                f"In {table.name}, {listing.name_key(asked.keys[np.nonzero(~same)[0][0]])} has "
                "several rows with different covariates. Forecast one scenario at a time."
            )
    return Future(asked, dataclasses.replace(every, **merged))


def _as_tables(design: Design, network: Network, fitted: Layers) -> tuple[pd.DataFrame, NodesLike]:
    """The pairs and the nodes of a network's times after the last of those `fitted`."""
    layers, kind = network.layout.layers, design.network.layout.kind
    if layers is None or layers.name != "time" or network.layout.kind != kind:
        raise ValueError(
            f"The network to forecast must be {kind} and have times, as the fitted one does. For "
            "a single time, pass a table of pairs with a column of times."
        )
    start = find_layer(layers, fitted.labels[-1]) + 1
    if start == len(layers):
        raise ValueError(f"The network has no time after {fitted.labels[-1]!r}, the last fitted.")
    later = dataclasses.replace(layers, labels=layers.labels[start:])
    listing = network._listing.take(range(start, len(layers)), later)

    variables = design._coding.variables
    dyad = [*variables.outcome, *variables.dyad, *filter(None, [variables.trials])]
    lacking = [name for name in dyad if name not in listing.values]
    if lacking := lacking + [name for name in variables.node if name not in listing.nodes]:
        raise ValueError(f"The network to forecast lacks the columns {quoted(lacking)}.")
    listing.refuse_absent(list(variables.outcome))
    rows = all_rows(listing, variables)
    table = label_pairs(rows.labels, rows.layout, rows.source, rows.target, rows.layer)
    if isinstance(later.labels[0], str):  # Their text need not tell their order.
        table["time"] = pd.Categorical(table["time"], layers.labels, ordered=True)
    nodes = Network(listing).nodes[list(variables.node)] if variables.node else None
    return table.assign(**rows.dyad), nodes
