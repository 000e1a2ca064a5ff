"""The plots of a report, as SVG."""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from seqrec_cli.bench.report import HEADLINE, Report, Row

Style = dict[str, Any]

_LOOK: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e9ed",
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "svg.hashsalt": "seqrec",
}
_MARKERS = "osD^vP<X>h*"
_LINEAR_SPAN = 20
_LEGEND_WIDTH = 80  # characters


def draw(report: Report) -> dict[str, bytes]:
    """An SVG per caption, all of the report's first table."""
    rows = report.sections[0].rows
    styles = dict(zip((row.label for row in rows), _styles(), strict=False))
    plots: dict[str, Callable[[Axes], None]] = {}
    if swept := list(rows[0].line.entry.point):
        plots[f"Accuracy by {swept[0]}"] = partial(_sweep, rows, swept[0])
    plots["Accuracy against training time"] = partial(_against_time, rows, styles)
    if learners := [row for row in report.trained if _curve(row)]:
        plots["Learning curves: models alone, first seed"] = partial(_curves, learners, styles)
    for caption, kind, label in (
        ("Accuracy by history length", "history_length", "Events before the target"),
        ("Accuracy by item popularity", "item_popularity", "Training events of the target's item"),
    ):
        plots[caption] = partial(_by_slice, rows, styles, kind, label)
    with matplotlib.rc_context(_LOOK):
        return {caption: _svg(plot) for caption, plot in plots.items()}


def _styles() -> Iterator[Style]:
    """Ten colours and eleven markers, which give 110 different pairs."""
    for place in itertools.count():
        yield {"color": f"C{place % 10}", "marker": _MARKERS[place % len(_MARKERS)]}


def _svg(plot: Callable[[Axes], None]) -> bytes:
    figure = Figure(figsize=(5.4, 3.1))
    axes = figure.subplots()
    axes.set_ylabel("NDCG@10")
    plot(axes)
    longest = max(map(len, axes.get_legend_handles_labels()[1]))
    columns = max(_LEGEND_WIDTH // (longest + 8), 1)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.24), ncols=columns, fontsize=8)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    return svg.getvalue()


def _against_time(rows: Sequence[Row], styles: dict[str, Style], axes: Axes) -> None:
    # A run times its transition term and its re-ranker together.
    for row in (row for row in rows if row.line.stage != "transitions"):
        axes.errorbar(
            row.costs["seconds"],
            row.metrics[HEADLINE],
            row.deviations.get(HEADLINE),
            linestyle="none",
            markersize=7,
            label=row.label,
            **styles[row.label],
        )
    axes.set_xlabel("Seconds of training")
    if axes.dataLim.xmax > _LINEAR_SPAN * max(axes.dataLim.xmin, 1):
        # Linear below one second, so that a model with no training time still shows.
        axes.set_xscale("symlog", linthresh=1, linscale=0.3, subs=range(2, 10))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))


def _curve(row: Row) -> list[float]:
    return [figures[HEADLINE] for figures in row.record.curve if HEADLINE in figures]


def _curves(rows: Sequence[Row], styles: dict[str, Style], axes: Axes) -> None:
    longest = max(len(_curve(row)) for row in rows)
    for row in rows:
        scores, marks = _curve(row), max(longest // 20, 1)
        epochs = range(1, len(scores) + 1)
        axes.plot(epochs, scores, markevery=marks, label=row.label, **styles[row.label])
    axes.set(xlabel="Epoch", ylabel="Validation NDCG@10")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _by_slice(
    rows: Sequence[Row], styles: dict[str, Style], kind: str, label: str, axes: Axes
) -> None:
    names = [f"{part.name}\nn = {part.targets:,}" for part in rows[0].slices[kind]]
    for row in rows:
        scores = [part.metrics[HEADLINE] for part in row.slices[kind]]
        axes.plot(range(len(names)), scores, label=row.label, **styles[row.label])
    axes.set_xticks(range(len(names)), names, fontsize=8)
    axes.set_xlabel(label)


def _sweep(rows: Sequence[Row], setting: str, axes: Axes) -> None:
    """A line per model and combination of the other swept settings."""
    values = sorted({row.line.entry.point[setting] for row in rows})
    series: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row.line.entry.point[setting]):
        name = row.label.replace(f" {setting}={row.line.entry.point[setting]}", "")
        series.setdefault(name, []).append(row)
    for (name, points), style in zip(series.items(), _styles(), strict=False):
        axes.errorbar(
            [values.index(row.line.entry.point[setting]) for row in points],
            [row.metrics[HEADLINE] for row in points],
            [row.deviations.get(HEADLINE, 0) for row in points],
            label=name,
            **style,
        )
    axes.set_xticks(range(len(values)), map(str, values))
    axes.set_xlabel(setting)
