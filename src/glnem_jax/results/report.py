"""A fit on one page, as text or as HTML."""

import html
import textwrap
from typing import TYPE_CHECKING

import pandas as pd

from glnem_jax.data.messages import counted, quoted

if TYPE_CHECKING:
    from glnem_jax.results.fit import Fit

_WIDTH = 100


def as_text(fit: Fit) -> str:
    return "\n\n".join(
        "\n".join(textwrap.fill(line, _WIDTH) for line in part.splitlines())
        if isinstance(part, str)
        else part.to_string()
        for part in _parts(fit)
    )


def as_html(fit: Fit) -> str:
    body = "".join(
        f'<pre style="white-space: pre-wrap">{html.escape(part)}</pre>'
        if isinstance(part, str)
        else part.to_html(escape=True)
        for part in _parts(fit)
    )
    # These classes keep MathJax from typesetting a label that holds dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _parts(fit: Fit) -> list[str | pd.DataFrame]:
    design, model = fit.design, fit.model
    latent = "inferred, up to" if model.selects_dimension else "fixed at"
    pairs = ", ".join(f"{count:,} {reason}" for reason, count in design.counts.items() if count)
    layout = design.network.layout
    kind = f", {layout.kind}" if layout.two_sided else ""
    layers = ""
    if layout.layers is not None and model.hierarchy is not None:
        used = [name for name in ("feedback", "persistence") if getattr(model.hierarchy, name)]
        options = f"; with {' and '.join(used)}" if used else ""
        title = f"{layout.layers.name.capitalize()}s:"
        layers = f"{title:<12}{quoted(layout.layers.labels, 12)}{options}\n"
    heading = (
        f"Formula:    {design.formula}\n"
        f"Family:     {model.family.name}, {model.family.link.name} link"
        f"{', with node effects' if model.node_effects else ''}\n"
        f"Dimension:  {latent} {model.slots}\n"
        f"Network:    {layout}{kind}; pairs: {pairs}\n{layers}"
        f"{_describe_draws(fit)}; seed {fit.plan.seed}; {sum(fit.timings.values()):.1f} s"
    )
    summary = fit.summary().rename(columns={"lower": "2.5%", "upper": "97.5%"})
    summary = summary[["mean"]] if fit.method == "map" else summary
    formats = {"mcse": "{:.2g}", "ess": "{:.0f}", "rhat": "{:.3f}"}
    table = pd.DataFrame(
        {name: summary[name].map(formats.get(name, "{:.4g}").format) for name in summary}
    )
    parts: list[str | pd.DataFrame] = [heading, table]
    if model.selects_dimension and fit.approximation is None:
        law = fit.dimension_probabilities(errors=True)
        seen = law.index[law["probability"] > 0]
        shown = law.loc[max(seen[0] - 1, 0) : seen[-1] + 1].map("{:.3f}".format)
        parts += ["Posterior of the dimension K, with its Monte Carlo error:", shown.T]
    if model.slots and not fit.identifiability.guaranteed:
        parts.append(str(fit.identifiability))
    return [*parts, str(fit.verdict)]


def _describe_draws(fit: Fit) -> str:
    chains, draws = fit.draws.log_likelihood.shape
    if fit.approximation is not None:
        count = "" if fit.method == "map" else f"; {counted(draws, 'draw')}"
        return f"Method:     {fit.method} (approximate){count}"
    thinning = f", one in {fit.run.thin} iterations" if fit.run.thin > 1 else ""
    divergent = fit.draws.statistics["diverging"].sum()
    return f"Draws:      {counted(chains, 'chain')} of {draws:,}{thinning}; {divergent:,} divergent"
