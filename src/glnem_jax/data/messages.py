"""Phrases that several error messages share."""

import difflib
from collections.abc import Iterable

LOOKS_DIRECTED = "If the network is directed, pass directed=True."


def quoted(values: Iterable[object], limit: int = 8) -> str:
    """Quote the first few values, and count the rest."""
    items = list(values)
    texts = (text if len(text) <= 80 else f"{text[:77]}..." for text in map(str, items[:limit]))
    shown = ", ".join(map(repr, texts)) or "none"
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def suggestion(name: str, candidates: Iterable[str]) -> str:
    """A sentence, with a leading space, offering the closest candidate; or nothing."""
    folded = {candidate.casefold(): candidate for candidate in candidates}
    close = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.75)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def counted(count: int, noun: str) -> str:
    """``1 pair`` or ``1,275 pairs``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
