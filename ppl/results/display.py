"""A fit in a notebook."""

import itertools
from html import escape
from typing import TYPE_CHECKING

from ppl.errors import plural
from ppl.results.summary import Table

if TYPE_CHECKING:
    from ppl.results.fit import Fit

MOST_SITES = 12
ROWS_PER_SITE = 3


def headline(fit: "Fit") -> str:
    chains, draws = fit.shape
    verdict = "converged" if fit.converged else "NOT converged"
    return f"{plural(chains, 'chain')} of {plural(draws, 'draw')}, {verdict}"


def as_html(fit: "Fit") -> str:
    """The verdict, the first rows of each site and the plan. Users' text is escaped."""
    table = Table(0.9, diagnostics=True)
    for name in list(fit)[:MOST_SITES]:
        names = itertools.islice(fit.row_names(name), ROWS_PER_SITE)
        table.add(names, fit.elements(name)[..., :ROWS_PER_SITE], fit.anchors(name))
    frame = table.frame()
    total = sum(fit.elements(name).shape[2] for name in fit)
    total += sum(moments.mean.size for moments in fit.moments.values())
    formats = dict.fromkeys(frame.columns, "{:.4g}".format) | {
        "ess_bulk": "{:,.0f}".format,
        "ess_tail": "{:,.0f}".format,
        "r_hat": "{:.3f}".format,
        "mcse_mean": "{:.2g}".format,
    }
    parts = [
        f"<p><strong>Fit:</strong> {headline(fit)}</p>",
        *(f"<pre style='white-space: pre-wrap'>{escape(text)}</pre>" for text in fit.warnings),
        frame.to_html(formatters=formats, escape=True, border=0),
        f"<p>{len(frame)} of {total:,} rows. See <code>summary()</code>.</p>"
        * (len(frame) < total),
        f"<details><summary>Plan</summary><pre>{escape(str(fit.plan))}</pre></details>",
    ]
    return f"<div>{''.join(parts)}</div>"
