"""Matching the names in a formula with a network's columns."""

import builtins
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pandas.api.types import is_object_dtype

from .columns import MISSING_WORDS, as_numbers, refuse_spoiled_numbers
from .formula import ParsedFormula, Use
from .layout import SIDES
from .listing import Listing
from .messages import quoted, suggestion
from .transforms import FUNCTIONS


@dataclass(frozen=True)
class Variables:
    """The columns that a model reads, and what it takes from its author's context."""

    outcome: tuple[str, ...]
    dyad: tuple[str, ...]
    node: tuple[str, ...]
    trials: str | None
    context: Mapping[str, Any]
    ends: Mapping[str, tuple[str, ...]]
    """For each node column, the ends of a pair that it is read at."""
    is_restored: bool = False
    """Whether the network came from a saved fit, and so may lack columns that it once had."""


def with_numbers(listing: Listing, parsed: ParsedFormula) -> Listing:
    """The listing with 2.5 and 2.50 as one number, where the formula shows they are no codes."""
    uses = [*parsed.outcome_uses, *parsed.uses]
    is_compared_to_text = any(mark in parsed.outcome.expr for mark in "'\"")
    doubtful = uses if is_compared_to_text else parsed.uses
    names = {use.name for use in uses} - {use.name for use in doubtful if not use.as_number}
    for part in ("values", "nodes"):
        frame = getattr(listing, part)
        for name in names.intersection(frame):
            if (column := as_numbers(frame[name])).dtype != frame[name].dtype:
                frame = frame.copy()
                frame[name] = column
                listing = replace(listing, **{part: frame})
    return listing


def find_variables(
    parsed: ParsedFormula, listing: Listing, trials: str | None, context: Mapping[str, Any]
) -> Variables:
    """Resolve names to node columns inside node terms, and to dyad columns elsewhere."""
    if not listing.layout.two_sided and (terms := parsed.functions.intersection(SIDES)):
        raise ValueError(
            f"{max(terms)}() needs a directed or bipartite network, and this one is undirected. "
            "Use nodesum(), or build the network with directed=True or bipartite=True."
        )
    outcome_uses = _column_uses(parsed.outcome_uses, listing, context)
    uses = _column_uses(parsed.uses, listing, context)
    if trials is not None:
        if not isinstance(trials, str):
            raise TypeError(f"trials= must be the name of a dyad column, not {trials!r}.")
        _column_uses([Use(trials, "trials=", ())], listing, {})
    outcome = _names(outcome_uses, on_nodes=False)
    dyad, node = _names(uses, on_nodes=False), _names(uses, on_nodes=True)

    if _names(outcome_uses, on_nodes=True):
        raise ValueError(f"The outcome {parsed.outcome.expr!r} must use dyad columns only.")
    if both := set(dyad) & set(node):
        raise ValueError(
            f"The formula uses {quoted(sorted(both))} both as a dyad column and as a node column. "
            "Rename one of them."
        )
    if len(outcome) == 1 and outcome[0] in dyad:
        raise ValueError(
            f"The outcome {outcome[0]!r} is also a covariate. Remove it from the terms."
        )
    if (dyad or trials) and listing.unlisted == "zero" and listing.n_unlisted:
        raise ValueError(
            f"Column {(*dyad, trials)[0]!r} is known only on the edges, and not for the "
            f"{listing.n_unlisted:,} other pairs, so it can only be the outcome. Give it for every "
            "pair, with Network.from_dyads or Network.from_adjacency(covariates=...)."
        )
    for use in uses:
        _check_sides(use, listing)
        _check_text(use, listing)

    columns = {*outcome, *dyad, *node}
    names = {use.name for use in (*parsed.outcome_uses, *parsed.uses)} | parsed.functions
    # Only what the formula mentions is kept, so that a design does not hold a whole namespace.
    borrowed = {
        name: context[name]
        for name in names - columns
        if name in context and context[name] is not FUNCTIONS.get(name)
    }
    ends = {
        name: tuple(sorted({end for use in uses if use.name == name for end in use.ends}))
        for name in node
    }
    return Variables(outcome, dyad, node, trials, borrowed, ends)


def _names(uses: list[Use], *, on_nodes: bool) -> tuple[str, ...]:
    return tuple(dict.fromkeys(use.name for use in uses if use.on_nodes == on_nodes))


def _column_uses(uses: Collection[Use], listing: Listing, context: Mapping[str, Any]) -> list[Use]:
    """The uses that are columns. The rest must be constants or modules beside a column."""
    found = [u for u in uses if u.name in (listing.nodes if u.on_nodes else listing.values)]
    for use in uses:
        defined = use.name in context or use.name in FUNCTIONS or hasattr(builtins, use.name)
        if use not in found and not defined:
            raise ValueError(_unknown_column(use, listing))
    # An array from outside cannot stand alone: nothing says which pair each value is for.
    for use in reversed(list(uses)):
        if all(other.factor != use.factor for other in found):
            raise ValueError(_unknown_column(use, listing))
    return found


def _unknown_column(use: Use, listing: Listing) -> str:
    name, dyad, node = use.name, listing.values.columns, listing.nodes.columns
    if (layers := listing.layout.layers) is not None and name in (layers.column, layers.name):
        return (
            f"{name!r} holds the {layers.name}s, and each has its own intercept already. For a "
            f"slope in each, copy the column under another name and write x:C(copy)."
        )
    if name in node:
        sides = f"sender({name}), receiver({name}), " if listing.layout.two_sided else ""
        return (
            f"{name!r} is a node column, so it needs a node term to give a value for each pair: "
            f"{sides}nodesum({name}), absdiff({name}), product({name}) or match({name})."
        )
    if name in dyad:
        return (
            f"{name!r} is a dyad column, but {use.factor!r} needs a node column. Use {name!r} "
            f"outside the node term. The node columns are {quoted(node, 30)}."
        )
    where = "" if use.factor == name else f" in {use.factor!r}"
    return (
        f"Unknown column {name!r}{where}.{suggestion(name, [*dyad, *node])} The dyad columns are "
        f"{quoted(dyad, 30)}; the node columns are {quoted(node, 30)}."
    )


def _check_sides(use: Use, listing: Listing) -> None:
    """Refuse a node term that reads a side of a bipartite network which lacks the column."""
    if listing.layout.kind != "bipartite" or not use.on_nodes:
        return
    filled = listing.nodes[use.name].notna().to_numpy().reshape(-1, listing.layout.n_nodes)
    known = [filled[:, group].any() for group in listing.layout.groups]
    for side, end in enumerate(("source", "target")):
        if end in use.ends and not known[side] and known[1 - side]:
            raise ValueError(
                f"{use.factor!r} reads {use.name!r} at the {end} of each pair, but only the nodes "
                f"of the other side have it. Use {SIDES[1 - side]}({use.name}), or give the column "
                "for both sides."
            )


def _check_text(use: Use, listing: Listing) -> None:
    column = (listing.nodes if use.on_nodes else listing.values)[use.name]
    if not is_object_dtype(column):
        return
    if not use.as_category:
        refuse_spoiled_numbers(column, listing.name_node if use.on_nodes else listing.name_listed)
    # NA is R's missing value, but also North America and Namibia.
    for level in column.dropna().unique():
        if level.lower() in MISSING_WORDS:
            warnings.warn(
                f"The text {level!r} in column {use.name!r} is read as a category. If it means "
                "missing, empty those cells; if not, pass the column as a pandas Categorical.",
                stacklevel=4,
            )
