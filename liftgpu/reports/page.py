"""A report as HTML, for a notebook or as a page of its own."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import Any

from liftgpu.reports import plots, summary
from liftgpu.reports.markup import Markup, tag
from liftgpu.reports.record import LoopRecord
from liftgpu.reports.summary import Row
from liftgpu.reports.units import format_seconds

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta name="color-scheme" content="light dark"><meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def document(title: str, content: str) -> str:
    head = tag("head", _HEAD, tag("title", f"{title}: liftgpu report"))
    body = tag("body", Markup(content))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def fragment(function: str, loops: Sequence[LoopRecord]) -> Markup:
    sections = [tag("section", _loop(loop)) for loop in loops]
    return _titled(function, sections or [tag("p", "The call reached no marked loop.")])


def of_script(name: str, records: Iterable[tuple[str, LoopRecord]], note: str) -> Markup:
    """Make the page for a script. Each record comes with the name of its function."""
    loops = (_loop(loop, f" in {function}") for function, loop in records)
    return _titled(name, [*(tag("section", x) for x in loops), tag("p", note, class_="aside")])


def _titled(title: str, body: Sequence[Markup]) -> Markup:
    style = Markup((resources.files(__package__) / "page.css").read_text("ascii"))
    # The last two keep a notebook from setting what is between dollar signs as mathematics.
    classes = "liftgpu tex2jax_ignore mathjax_ignore"
    return tag("div", tag("style", style), tag("h1", title), body, class_=classes)


def _loop(loop: LoopRecord, where: str = "") -> Iterator[Markup]:
    badge = tag("span", summary.verdict(loop), class_="parallel" if loop.parallel else "serial")
    subject = ("Loop ", tag("code", loop.variable)) if loop.variable else ("Array statements",)
    yield tag("h2", *subject, f"{where}, line {loop.line} ", badge)
    yield tag("p", _prose(loop.reason))
    if not summary.has_own_figures(loop):
        yield from () if loop.launches or not loop.source else (_source(loop.source),)
        yield tag("p", f"Measured: {format_seconds(loop.measured_seconds)}", class_="aside")
        return
    if loop.source:
        yield _source(loop.source)
    yield tag("dl", _facts(loop))
    rows = [*summary.predicted(loop), summary.measured(loop)]
    yield tag("div", _figures(loop, rows), class_="figures")
    yield tag("div", _table(rows), class_="wide")
    if kernel := loop.kernel:
        title = tag("summary", f"Generated kernel for {kernel['target']}")
        yield tag("details", title, tag("pre", kernel["source"]))


def _prose(text: str) -> Iterator[str]:
    pieces = re.split(r"`([^`]*)`", text)
    return (tag("code", piece) if k % 2 else piece for k, piece in enumerate(pieces))


def _source(source: dict[str, Any]) -> Markup:
    lines = textwrap.dedent("\n".join(source["lines"])).split("\n")
    numbered = enumerate(lines, source["line"])
    return tag("pre", *([tag("span", f"{n:>4}  ", class_="aside"), f"{x}\n"] for n, x in numbered))


def _facts(loop: LoopRecord) -> Iterator[Markup]:
    facts = {
        "Copy in": summary.arrays(loop.copy_in),
        "Copy out": summary.arrays(loop.copy_out),
        "This call": summary.activity(loop) * bool(loop.launches),
        "Shares": "; ".join(summary.shares(loop)),
        "Break-even": summary.break_even(loop),
    }
    for name, fact in facts.items():
        yield from (tag("dt", name), tag("dd", fact)) if fact else ()


def _figures(loop: LoopRecord, rows: Sequence[Row]) -> Iterator[Markup]:
    used = [part for part in rows[0].parts if any(row.parts.get(part) for row in rows[:-1])]
    legend = _legend((part, part) for part in used)
    note = tag("p", "Measured time is split only into host, copies and kernel.", class_="aside")
    yield tag(
        "figure", tag("figcaption", "Where the time goes"), plots.breakdown(rows), legend, note
    )
    if scaling := loop.scaling:
        measured = rows[-1].seconds if scaling["entries"] == 1 else None
        names = ((name, plots.series(k)) for k, name in enumerate(scaling["seconds"]))
        legend = _legend([*names, *([("measured", "dot")] if measured else [])])
        plot = plots.scaling(scaling, measured)
        yield tag("figure", tag("figcaption", "Time against size"), plot, legend)


def _legend(entries: Iterable[tuple[str, str]]) -> Markup:
    keys = (tag("span", tag("i", class_=style), name) for name, style in entries)
    return tag("div", keys, class_="legend")


def _table(rows: Sequence[Row]) -> Markup:
    parts = [part for names in summary.PARTS.values() for part in names]
    head = tag("tr", (tag("th", name) for name in ("", "total", *parts, "")))

    def line(row: Row) -> Markup:
        if row.name == summary.MEASURED:
            spans = [(row.parts[group], len(names)) for group, names in summary.PARTS.items()]
        else:
            spans = [(row.parts[part], 1) for part in parts]
        cells = (tag("td", format_seconds(x) if x else "", colspan=n) for x, n in spans)
        style = "measured" if row.name == summary.MEASURED else ("chosen" if row.chosen else "")
        total, note = tag("td", format_seconds(row.seconds)), tag("td", row.note, class_="aside")
        return tag("tr", tag("th", row.name), total, cells, note, class_=style)

    return tag("table", tag("thead", head), tag("tbody", map(line, rows)))
