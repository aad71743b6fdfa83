"""Labelling points without overlap."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation

from glnem_jax.results.plots.canvas import INK, LITERAL

_SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
_GAP = 3.5  # Points between a marker's centre and its label.


class _Label(Annotation):
    """A label that, each time it is drawn, takes a side of its point that is free.

    Placing at drawing time keeps labels apart whatever size the axes end up with.
    """

    def __init__(
        self, text: str, xy: np.ndarray, earlier: list[_Label], points: np.ndarray, needed: bool
    ) -> None:
        super().__init__(text, tuple(xy), (0, 0), textcoords="offset points", **LITERAL)
        self.set(fontsize="x-small", color=INK, in_layout=False, zorder=4)
        self.earlier, self.points, self.needed = earlier, points, needed
        self.box = np.full(4, np.nan)

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        scale = float(np.asarray(renderer.points_to_pixels(1.0)))
        to_pixels = self.axes.transData.transform
        size, sides = self.get_window_extent(renderer).size, np.array(_SIDES)
        anchor, gaps = to_pixels(self.xy), _GAP * scale / np.hypot(*sides.T)[:, None]
        low = anchor + sides * gaps + (sides - 1) * size / 2
        boxes = np.hstack([low, low + size])
        taken = np.array([label.box for label in self.earlier]).reshape(-1, 4)
        frame, marks = self.axes.bbox.extents, np.tile(to_pixels(self.points), 2)
        blocked = _overlaps(boxes, taken, scale) > 0
        blocked |= (low < frame[:2]).any(1) | (low + size > frame[2:]).any(1)
        covered = _overlaps(boxes, marks, 2.3 * scale)
        best = np.lexsort((covered, blocked))[0]
        if not self.needed and (blocked[best] or covered[best]):
            self.box = np.full(4, np.nan)
            return
        self.box = boxes[best]
        self.set(position=(low[best] - anchor) / scale, ha="left", va="bottom")
        super().draw(renderer)


def add_labels(
    ax: Axes, points: np.ndarray, chosen: Sequence[int], names: Sequence[str], needed: bool
) -> None:
    """Label the `chosen` rows of `points` in turn. Unless `needed`, skip any that has no room."""
    placed: list[_Label] = []
    for row in chosen:
        placed.append(_Label(names[row], points[row], list(placed), points, needed))
        ax.add_artist(placed[-1]).set_clip_on(False)


def _overlaps(boxes: np.ndarray, others: np.ndarray, margin: float) -> np.ndarray:
    """Count the `others` within `margin` of each box. Rows are (left, bottom, right, top)."""
    before = boxes[:, None, :2] - margin < others[:, 2:]
    after = boxes[:, None, 2:] + margin > others[:, :2]
    return (before & after).all(2).sum(1)
