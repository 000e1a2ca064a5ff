"""A document as Markdown, CSV, LaTeX, JSON or one self-contained HTML page."""

import base64
import csv
import html
import io
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from seqrec_cli.bench.document import Document, ResultTable
from seqrec_cli.data.storage import atomic_path
from seqrec_cli.errors import InputError

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: .3rem; overflow-wrap: anywhere; }
h2 { font-size: 1.05rem; margin: 2rem 0 .5rem; }
.scroll { overflow-x: auto; position: relative; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #dde1e6; text-align: left;
  vertical-align: top; }
th { border-bottom: 2px solid #1c2128; }
.figures :is(th, td) { white-space: nowrap; }
.figures :is(th, td):not(:first-child) { text-align: right; }
.prose { min-width: 36rem; }
sup { position: absolute; line-height: 1.2; }
.plots { display: grid; gap: 1rem 2rem;
  grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)); }
figure { margin: 0; }
figcaption { font-weight: 600; margin-top: 1rem; }
img { width: 100%; }
li { color: #444c56; }
"""


def check_destination(path: Path) -> None:
    """Refuse a bad path before hours of training."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"The suffix of {path} names no format. Use one of: {', '.join(FORMATS)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"There is no folder {path.parent} to write in. Make it, or name another.")


def write(document: Document, path: Path) -> None:
    check_destination(path)
    text = FORMATS[path.suffix.lower()](document)
    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def as_markdown(document: Document) -> str:
    parts = [f"# {_markdown(document.title)}", _markdown(document.summary)]
    for table in document.tables:
        rule = [":--"] + [":--" if table.is_prose else "--:"] * (len(table.header) - 1)
        header, *rows = _cells(table, _markdown, "**{}**")
        lines = (f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
        parts += [f"## {_markdown(table.title)}", "\n".join(lines)]
    parts.append("\n".join(f"- {_markdown(note)}" for note in document.notes))
    return "\n\n".join(parts) + "\n"


def as_latex(document: Document) -> str:
    lines = [r"% Needs \usepackage{booktabs} and \usepackage{adjustbox}."]
    for place, table in enumerate(document.tables):
        columns = "l" + "r" * (len(table.header) - 1)
        if table.is_prose:
            columns = r"p{.2\linewidth}p{.45\linewidth}p{.25\linewidth}"
        # Without the braces, \\ would take a row's leading [ or * as its own.
        header, *rows = (
            f"{{}}{' & '.join(cells)} \\\\" for cells in _cells(table, _latex, r"\textbf{{{}}}")
        )
        caption = f"{table.title}." if place else f"{table.title}. {document.summary}"
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_latex(caption)}}}"]
        lines += [r"\begin{adjustbox}{max width=\linewidth}", rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{adjustbox}"]
        if not place:
            lines.append(rf"\par\smallskip\footnotesize {_latex(' '.join(document.notes))}")
        lines += [r"\end{table}", ""]
    return "\n".join(lines)


def as_csv(document: Document) -> str:
    text = io.StringIO()
    widest_first = sorted(document.records, key=len, reverse=True)
    columns = dict.fromkeys(name for record in widest_first for name in record)
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows(document.records)
    return text.getvalue()


def as_json(document: Document) -> str:
    return json.dumps(document.as_json(), indent=1, allow_nan=False) + "\n"


def as_html(document: Document) -> str:
    title = html.escape(document.title)
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>",
        f"<h1>{title}</h1>\n<p>{html.escape(document.summary)}</p>",
    ]
    first, *others = map(_html_table, document.tables)
    lines += [first, '<div class="plots">']
    for caption, svg in document.draw().items():
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
        text = html.escape(caption)
        lines.append(f'<figure><figcaption>{text}</figcaption><img alt="{text}" src="{source}">')
        lines.append("</figure>")
    lines += ["</div>", *others, "<h2>Notes</h2>\n<ul>"]
    lines += [f"<li>{html.escape(note)}</li>" for note in document.notes]
    return "\n".join([*lines, "</ul>\n</html>\n"])


FORMATS = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex, ".json": as_json, ".html": as_html}


def _html_table(table: ResultTable) -> str:
    header, *rows = _cells(table, _html_cell, "<b>{}</b>")
    lines = [
        f"<h2>{html.escape(table.title)}</h2>",
        f'<div class="scroll"><table class="{"prose" if table.is_prose else "figures"}">',
        f"<tr><th>{'</th><th>'.join(header)}</th></tr>",
        *(f"<tr><td>{'</td><td>'.join(cells)}</td></tr>" for cells in rows),
    ]
    return "\n".join([*lines, "</table></div>"])


def _cells(table: ResultTable, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header, then the rows."""
    return [
        [
            bold.format(escape(cell)) if (place, column) in table.best else escape(cell)
            for column, cell in enumerate(cells)
        ]
        for place, cells in enumerate([table.header, *table.rows], -1)
    ]


def _html_cell(text: str) -> str:
    """The significance star hangs outside the column, so that digits line up."""
    return re.sub(r"\*$", "<sup>*</sup>", html.escape(text))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|\b_+|_+\b", _backslashed, " ".join(text.split()))


def _backslashed(match: re.Match[str]) -> str:
    return "".join(f"\\{character}" for character in match.group())


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
