"""What the plots share: colours, axes to draw on, and text that is shown as typed."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
BLUE, RED = PALETTE[:2]
GREY, INK = "0.6", "0.15"
SIDE_COLOURS, SIDE_MARKERS = (BLUE, RED), ("o", "^")
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text options under which a label such as ``$5 to $10`` is not read as mathematics."""
_MOST_TICKS = 12

Panels = Sequence[Axes] | np.ndarray


def single(ax: Axes | None, size: tuple[float, float] = (5.6, 3.8)) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"This plot has one panel, so ax must be one Axes, not {ax!r}.")
    return panels(None, 1, 1, size)[0] if ax is None else ax


def panels(
    ax: Panels | None, count: int, columns: int, size: tuple[float, float] = (3.6, 2.9)
) -> np.ndarray:
    """Return `count` axes in a flat array: the caller's, or a new figure's, each of `size`."""
    if ax is not None:
        given = np.ravel(np.asarray(ax, object))
        if len(given) != count:
            raise ValueError(f"This plot has {count} panels, but ax holds {len(given)}.")
        return given
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return np.array([plain(figure.add_subplot(rows, columns, k + 1)) for k in range(count)])


def plain(ax: Axes) -> Axes:
    """Open the top and right of new axes."""
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    """Add a legend whose labels are shown as typed."""
    # Matplotlib skips labels that start with an underscore, so they are filled in afterwards.
    box = ax.legend(handles, ["-"] * len(labels), **{"fontsize": "small", **options})
    box.get_frame().set(linewidth=0, alpha=0.8)
    box.get_title().set(fontsize="small", **LITERAL)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)


def legend_above(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend of two columns, and raise the top of the axes to make room for it."""
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(np.array(ax.get_ylim()))
    top += 0.09 * math.ceil(len(labels) / 2) * (top - bottom)
    ax.set_ylim(top=float(scale.inverted().transform(np.array([top]))[0]))
    legend(ax, handles, labels, loc="upper center", ncols=2, borderaxespad=0, columnspacing=1)


def label_layers(ax: Axes, labels: Sequence[Any], name: str) -> None:
    """Mark the horizontal axis, on which layers or times stand at 0, 1, 2, ..."""
    ticks = range(0, len(labels), math.ceil(len(labels) / _MOST_TICKS))
    texts = [str(labels[k]) for k in ticks]
    is_crowded = len(texts) * max(map(len, texts)) > 28
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_crowded else {}
    ax.set_xticks(ticks, texts, size="small", **slant, **LITERAL)
    ax.set(xlabel=name, xlim=(-0.5, len(labels) - 0.5))


def notice(ax: Axes, message: str) -> Axes:
    """Say why there is nothing to draw."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color="0.35", transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    return ax


def kind_of(eigenvalue: float) -> tuple[str, str]:
    """Return the word and the colour for a dimension with this eigenvalue."""
    return ("assortative", BLUE) if eigenvalue > 0 else ("disassortative", RED)


def number(value: float) -> str:
    """Write a number to about three figures, with a true minus sign."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def choose(asked: Sequence[str], known: Sequence[str], what: str, advice: str = "") -> list[str]:
    """Return the names that were asked for, or raise if one is unknown."""
    names = [asked] if isinstance(asked, str) else [str(name) for name in asked]
    for name in names:
        if name not in known:
            listed = ", ".join(map(repr, known[:20])) + (", ..." if len(known) > 20 else "")
            raise ValueError(
                f"There is no {what} {name!r}. The choices are: {listed or 'none'}.{advice}"
            )
    return names
