"""A grouped fit on one page, as text or as HTML."""

import html
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glnem_jax.data.messages import counted

if TYPE_CHECKING:
    from glnem_jax.groups.result import GroupFit

_WIDTH = 100


def as_text(fit: GroupFit) -> str:
    heading, tables = _heading(fit), (table.to_string() for table in _tables(fit))
    return "\n\n".join([heading, *tables, textwrap.fill(str(fit.verdict), _WIDTH)])


def as_html(fit: GroupFit) -> str:
    heading, verdict = (
        f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'
        for text in (_heading(fit), str(fit.verdict))
    )
    tables = "".join(table.to_html(escape=True) for table in _tables(fit))
    # These classes keep MathJax from typesetting a label that holds dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{tables}{verdict}</div>'


def _heading(fit: GroupFit) -> str:
    table, model, (chains, draws) = fit.table, fit.model, fit.draws.log_likelihood.shape
    kind, within, sizes = "SVD of one matrix", "", [len(rows) for rows in table.members]
    if table.groups is not None:
        pooling = "no" if fit.pooling == "none" else fit.pooling
        kind = f"{len(sizes)} groups of {min(sizes):,} to {max(sizes):,} rows, {pooling} pooling"
        within = " within groups"
    thinning = f", one in {fit.run.thin} iterations" if fit.run.thin > 1 else ""
    return (
        f"Model:      {kind}\n"
        f"Data:       {len(table.rows):,} rows by {len(table.columns):,} columns; "
        f"{np.isnan(table.values).sum():,} of {table.values.size:,} entries missing\n"
        f"Columns:    {f'centred{within}' if fit.data.centred else 'not centred'}, "
        f"{'scaled' if fit.data.scaled else 'not scaled'}\n"
        f"Dimension:  {'inferred, up to' if model.selects_dimension else 'fixed at'} "
        f"{model.slots}\n"
        f"Draws:      {counted(chains, 'chain')} of {draws:,}{thinning}; "
        f"{fit.draws.statistics['diverging'].sum():,} divergent; seed {fit.plan.seed}; "
        f"{sum(fit.timings.values()):.1f} s"
    )


def _tables(fit: GroupFit) -> list[pd.DataFrame]:
    summary = fit.summary().rename(columns={"lower": "2.5%", "upper": "97.5%"})
    formats = {"mcse": "{:.2g}", "ess": "{:.0f}", "rhat": "{:.3f}"}
    shown = {name: summary[name].map(formats.get(name, "{:.4g}").format) for name in summary}
    if not fit.model.selects_dimension:
        return [pd.DataFrame(shown)]
    return [pd.DataFrame(shown), fit.dimension_probabilities(errors=True).map("{:.3f}".format).T]
