"""Matplotlib plots of a fit. Importing this package imports Matplotlib."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes

from glnem_jax.results.goodness import GoodnessOfFit, Statistic
from glnem_jax.results.plots import checks, effects, estimates, latent, layers, trajectories
from glnem_jax.results.plots.canvas import Panels, panels

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

__all__ = ["Plots"]


class Plots:
    """The plots of one fit, as `fit.plot`. Calling it draws the `overview`.

    A plot with one panel takes an `Axes` as `ax` and returns it. A plot with several takes a
    sequence of them and returns a flat array. Without `ax`, each makes a new figure.

    Examples
    --------
    >>> fit.plot.latent_space(color="region").figure.savefig("space.pdf")  # doctest: +SKIP
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    def __call__(self, *, ax: Panels | None = None) -> np.ndarray:
        return self.overview(ax=ax)

    def __repr__(self) -> str:
        names = (name for name in vars(Plots) if not name.startswith("_"))
        return f"Plots of a fit: {', '.join(f'{name}()' for name in names)}"

    def overview(self, *, seed: int = 0, ax: Panels | None = None) -> np.ndarray:
        """Six panels: dimension, eigenvalues, coefficients, latent space, degrees, residuals.

        With layers or times, the concentrations take the place of the degrees.
        """
        axes = panels(ax, 6, 3, (4.7, 4.1))
        self.dimension(ax=axes[0])
        self.eigenvalues(ax=axes[1])
        self.coefficients(ax=axes[2])
        self.latent_space(labels=12, ax=axes[3])
        if self._fit.design.network.layers is None:
            result = self._fit.goodness_of_fit(draws=100, seed=seed)
            assert isinstance(result, GoodnessOfFit)
            checks.degrees(result, axes[4])
        else:
            self.concentrations(ax=axes[4])
        checks.quantiles(self._fit.residuals(seed=seed), axes[5])
        return axes

    def dimension(self, *, ax: Axes | None = None) -> Axes:
        """P(K = k) with its Monte Carlo error, and each dimension's inclusion probability."""
        return estimates.dimension(self._fit, ax)

    def eigenvalues(self, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """The eigenvalue of each dimension that is active in at least 5% of the draws.

        A hollow marker is a dimension that is inactive in most draws. With layers or times, they
        run along the horizontal axis.
        """
        is_single = self._fit.design.network.layers is None
        return (estimates if is_single else layers).eigenvalues(self._fit, level, ax)

    def concentrations(self, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """With layers or times, each dimension's ``fit.concentrations()`` and similarity."""
        return layers.concentrations(self._fit, level, ax)

    def coefficients(
        self, terms: Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Axes:
        """Posterior means and intervals of `terms`: by default, all but the intercepts."""
        return estimates.coefficients(self._fit, terms, level, ax)

    def latent_space(
        self,
        dimensions: Sequence[int] | int | None = None,
        *,
        layer: Any = None,
        side: Literal["both", "sender", "receiver"] = "both",
        color: str | None = None,
        labels: bool | int | Sequence[str] = True,
        level: float | None = 0.5,
        ax: Axes | None = None,
    ) -> Axes:
        """The nodes' positions, as in ``fit.positions(scaled=True)``.

        On each axis, the product of two nodes' coordinates is added to their linear predictor if
        the dimension is assortative, and subtracted if it is disassortative. With two sides, the
        product of a sender's coordinate and a receiver's is added, unless a layer's s is negative.

        Parameters
        ----------
        dimensions
            One or two dimensions, numbered as in ``fit.dimensions()``. The default is the two
            largest of those that are active in at least half of the draws.
        layer
            Which layer or time to show. The default is the layers' shared positions, or the
            last time.
        side
            In a directed or bipartite network, whose positions to show.
        color
            A node column: numbers get a colour bar, and categories a legend.
        labels
            The nodes to label, or how many of the outermost to label where there is room.
            ``True`` means all of up to 100 nodes, or else 20.
        level
            The probability of each node's region, or ``None`` for no regions. Among more than
            100 nodes, only the labelled ones get an ellipse.
        """
        return latent.latent_space(self._fit, dimensions, layer, side, color, labels, level, ax)

    def layers(
        self,
        dimensions: Sequence[int] | int | None = None,
        *,
        side: Literal["both", "sender", "receiver"] = "both",
        color: str | None = None,
        labels: bool | int | Sequence[str] = 8,
        level: float | None = None,
        ax: Panels | None = None,
    ) -> np.ndarray:
        """A `latent_space` for each layer or time, with the same dimensions, limits and colours."""
        return layers.spaces(self._fit, dimensions, side, color, labels, level, ax)

    def trajectories(
        self,
        dimensions: Sequence[int] | int | None = None,
        *,
        side: Literal["sender", "receiver"] = "sender",
        labels: bool | int | Sequence[str] = 6,
        ax: Axes | None = None,
    ) -> Axes:
        """The nodes' paths over time, as in ``fit.positions()``; one dimension against the time.

        The positions are not scaled, so a path shows drift and not a change of eigenvalue. The
        nodes of `labels` are in colour: a list, or how many of the outermost.
        """
        return trajectories.trajectories(self._fit, dimensions, side, labels, ax)

    def node_effects(
        self,
        *,
        side: Literal["both", "sender", "receiver"] = "both",
        color: str | None = None,
        labels: bool | int | Sequence[str] = True,
        level: float | None = 0.5,
        ax: Axes | None = None,
    ) -> Axes:
        """The nodes in order of their effects, as in ``fit.node_effects()``.

        A directed network has each node's receiver effect against its sender effect, unless one
        `side` is chosen. The arguments are those of `latent_space`.
        """
        return effects.node_effects(self._fit, side, color, labels, level, ax)

    def goodness_of_fit(
        self,
        statistics: Mapping[str, Statistic] | None = None,
        *,
        draws: int = 200,
        seed: int = 0,
        ax: Panels | None = None,
    ) -> np.ndarray:
        """A panel for each statistic of ``fit.goodness_of_fit``, and one for the degrees.

        With layers or times, each panel runs across them, and there is none for the degrees.
        """
        return self._fit.goodness_of_fit(statistics, draws=draws, seed=seed).plot(ax=ax)

    def residuals(self, *, seed: int = 0, ax: Panels | None = None) -> np.ndarray:
        """Two panels: quantile residuals against the normal, and against the fitted mean."""
        table, axes = self._fit.residuals(seed=seed), panels(ax, 2, 2, (4.6, 3.8))
        checks.quantiles(table, axes[0])
        checks.against_fitted(table, axes[1])
        return axes

    def trace(
        self, quantities: Sequence[str] | None = None, *, ax: Panels | None = None
    ) -> np.ndarray:
        """Every chain's draws of `quantities`: by default, the rows of ``fit.summary()``."""
        return checks.trace(self._fit, quantities, ax)
