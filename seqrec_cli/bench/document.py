"""Results as tables and sentences of plain text, which each format then escapes and lays out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch

from seqrec_cli import kernels
from seqrec_cli.bench.kernels import time_kernels
from seqrec_cli.bench.plan import TRAINER_SETTINGS
from seqrec_cli.bench.report import HEADLINE, Report, Row, Section
from seqrec_cli.evaluation.significance import CONFIDENCE
from seqrec_cli.kernels.devices import choose_device
from seqrec_cli.models import model_class
from seqrec_cli.nn.settings import Settings

MEBIBYTE = 1 << 20

_ALWAYS_NAMED = ("width", "loss", "epochs", "batch_size", "optimizer", "learning_rate")
_EQUATION_15 = (
    "The paper preset of FLSIE departs from the paper in one respect: a candidate is the mean of "
    "its feature vectors, while equation 15 can be read as attending over them for each user."
)


@dataclass(frozen=True)
class ResultTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    best: frozenset[tuple[int, int]] = frozenset()  # (row, column)
    is_prose: bool = False  # else every column but the first holds figures


@dataclass(frozen=True)
class Document:
    title: str
    summary: str
    tables: Sequence[ResultTable]
    notes: Sequence[str]
    data: Mapping[str, Any]
    records: Sequence[Mapping[str, object]]  # unrounded, for CSV
    # Makes an SVG per caption. It is slow, so only the HTML export calls it.
    draw: Callable[[], Mapping[str, bytes]] = field(default=dict)

    def as_json(self) -> dict[str, Any]:
        return {**self.data, "notes": self.notes}


def of_report(report: Report) -> Document:
    tables = []
    for section in report.sections:
        tables += [_accuracy(section, report), _differences(section), _repetition(section, report)]
    tables += [_costs(report), _options(report)]
    seeds = f"Mean ± standard deviation of {report.seeds} seeds" if report.seeds > 1 else "One seed"
    return Document(
        report.title,
        f"{report.protocol_text} {report.targets:,} targets of {report.users:,} users. {seeds}.",
        [table for table in tables if table.rows],
        _notes(report),
        report.as_json(),
        [_record(report, section, row) for section in report.sections for row in section.rows],
        partial(_draw, report),
    )


def of_kernels(gpu: int | None = None) -> Document:
    """Time the kernels, on the CPU or on this GPU."""
    device = choose_device(gpu)
    name = (
        f"CPU, {torch.get_num_threads()} threads" if gpu is None else torch.cuda.get_device_name()
    )
    code = kernels.active()[device.type] or "reference"
    machine = f"{name}, {code} kernels, torch {torch.__version__}"
    timings = time_kernels(device)
    records: list[dict[str, Any]] = [
        {
            "kernel": each.kernel,
            "shape": each.shape,
            "ms": each.ours_ms,
            "peer": peer,
            "peer_ms": ms,
        }
        for each in timings
        for peer, ms in each.peers_ms.items()
    ]
    rows = []
    for each in timings:
        peer_ms, peer = min((ms, peer) for peer, ms in each.peers_ms.items())
        figures = [f"{each.ours_ms:.2f}", peer, f"{peer_ms:.2f}", f"{each.ratio:.1f}x"]
        rows.append([f"{each.kernel} {each.shape}", *figures])
    header = ["Kernel and shape", "ms", "Fastest in PyTorch", "Its ms", "Ratio"]
    return Document(
        "Kernels beside PyTorch",
        f"{machine}.",
        [ResultTable("Median time of a call", header, rows)],
        [
            "augru is sequences x steps x width, and the others are items x queries x width. "
            "augru and cross_entropy include the backward pass."
        ],
        {"machine": machine, "kernels": [asdict(each) for each in timings]},
        records,
    )


def _draw(report: Report) -> Mapping[str, bytes]:
    from seqrec_cli.bench.plots import draw

    return draw(report)


def _accuracy(section: Section, report: Report) -> ResultTable:
    names = [f"{name}@{k}" for k in report.ks for name in ("hr", "ndcg")] + ["mrr@10"]
    names += ["recall@10"] if report.targets > report.users else []
    rows = [
        [row.label, *(_cell(row, name) for name in names), f"{row.metrics['coverage@10']:.1%}"]
        for row in section.rows
    ]
    best = frozenset(
        (place, column)
        for column, name in enumerate(names, 1)
        for place, row in enumerate(section.rows)
        if row.metrics[name] == max(each.metrics[name] for each in section.rows) > 0
    )
    if gains := section.improvements:
        cells = (f"{gains[name]:+.1%}" if name in gains else "" for name in names)
        rows.append(["Improvement", *cells, ""])
    header = ["Model", *(name.upper().replace("RECALL", "Recall") for name in names), "Cov@10"]
    return ResultTable(section.title, header, rows, best)


def _cell(row: Row, name: str) -> str:
    text = f"{row.metrics[name]:.4f}"
    if row.deviations:
        text += f" ± {row.deviations[name]:.4f}"
    difference = row.differences.get(name)
    return text + ("*" if difference and difference.is_significant else "")


def _differences(section: Section) -> ResultTable:
    if section.reference is None:
        return ResultTable("", [], [])
    base = section.reference.metrics[HEADLINE]
    rows = [
        [
            row.label,
            f"{each.mean:+.4f}",
            f"{each.low:+.4f} to {each.high:+.4f}",
            f"{each.mean / base:+.1%}" if base else "",
            "<0.001" if each.p < 0.001 else f"{each.p:.3f}",
        ]
        for row in section.rows
        if (each := row.differences.get(HEADLINE))
    ]
    header = ["Model", "Difference", f"{CONFIDENCE:.0%} interval", "Relative", "p"]
    return ResultTable(
        f"{section.title}: NDCG@10 minus that of {section.reference.label}", header, rows
    )


def _repetition(section: Section, report: Report) -> ResultTable:
    parts = section.rows[0].slices["repetition"]
    if report.protocol["repeats"] != "allow" or len(parts) < 2:
        return ResultTable("", [], [])
    names = ("hr@10", HEADLINE)
    header = [f"{part.name.title()} {name.upper()}" for part in parts for name in names]
    rows = [
        [row.label, *(f"{part.metrics[n]:.4f}" for part in row.slices["repetition"] for n in names)]
        for row in section.rows
    ]
    counts = " and ".join(f"{part.targets:,} {part.name}" for part in parts)
    return ResultTable(f"{section.title}: {counts} targets", ["Model", *header], rows)


def _costs(report: Report) -> ResultTable:
    rows = []
    for row in report.trained:
        costs = row.costs
        rows.append(
            [
                row.label,
                f"{costs['best_epoch']:.3g} of {costs['epochs']:.3g}" if costs["epochs"] else "",
                f"{costs['seconds_per_epoch']:.2f}" if costs["epochs"] else "",
                f"{costs['network_seconds']:.1f}",
                f"{costs['seconds']:.1f}",
                f"{costs['peak_memory'] / MEBIBYTE:,.0f}",
            ]
        )
    header = ["Model", "Epoch kept", "s/epoch", "Network s", "Total s", "Peak MiB"]
    return ResultTable("Training", header, rows)


def _options(report: Report) -> ResultTable:
    labels: dict[tuple[str, str], list[str]] = {}
    for row in report.trained:
        labels.setdefault((_trainer(row), _scorer(row)), []).append(row.label)
    rows = [["; ".join(names), *options] for options, names in labels.items()]
    return ResultTable("Options", ["Model", "Trainer", "Scorer"], rows, is_prose=True)


def _trainer(row: Row) -> str:
    record, plain = row.record, asdict(Settings())
    if not model_class(record.model).is_trained:
        return "not trained"
    named = [
        f"{name}={record.settings[name]}"
        for name in TRAINER_SETTINGS
        if name in _ALWAYS_NAMED or record.settings[name] != plain[name]
    ]
    preset = row.line.entry.preset
    return ", ".join([f"preset {preset}", *named] if preset else named)


def _scorer(row: Row) -> str:
    settings, scorer = row.record.settings, row.scorer
    parts = []
    if weights := sorted({*scorer["transition_weights"]} - {0}):
        parts.append(f"transitions (weight {' or '.join(f'{each:g}' for each in weights)})")
    elif settings["transitions"]:
        parts.append("transitions not kept")
    if kept := sum(scorer["rankers"]):
        seeds = "" if kept == len(row.records) else f" in {kept} of {len(row.records)} seeds"
        parts.append(f"re-ranker on {settings['candidates']} candidates{seeds}")
    elif settings["ranker"] != "off":
        parts.append("re-ranker not kept")
    return ", ".join(parts) or "model alone"


def _notes(report: Report) -> list[str]:
    rows, first = report.trained, report.sections[0]
    notes = []
    if any(row.differences for row in first.rows):
        seeds = " and seeds" if report.seeds > 1 else ", for this seed alone"
        notes.append(
            f"* Differs from the table's first row at p < {1 - CONFIDENCE:.2f}, by a paired t-test "
            f"over users{seeds}. Intervals and p have Bonferroni's correction for the table's rows."
        )
    if first.improvements:
        notes.append("Improvement is the first row's gain over the best other model.")
        settings = [row.record.settings for row in rows]
        if len({(each["transitions"], each["ranker"]) for each in settings}) > 1:
            notes.append("The models have different scorers. --same-scorer gives them all one.")
    notes.append("Cov@10 is the share of the catalogue that is in any user's top 10.")
    if report.targets == report.users:
        notes.append("With one target per user, Recall equals HR.")
    else:
        notes.append(
            "Recall is a mean over users, and has no test. The rest are means over targets."
        )
    if report.protocol["split"] == "valid" and any(any(row.scorer["rankers"]) for row in rows):
        notes.append("Re-rankers learn from validation targets, so their figures are cross-fitted.")
    if any(row.line.entry.point for row in rows):
        best = max(rows, key=lambda row: row.metrics[HEADLINE])
        caution = ". Choose settings on validation" if report.protocol["split"] == "test" else ""
        notes.append(f"The best NDCG@10 is that of {best.label}{caution}.")
    if any((row.line.entry.model, row.line.entry.preset) == ("flsie", "paper") for row in rows):
        notes.append(_EQUATION_15)
    records = [record for row in rows for record in row.records.values()]
    machines = {
        f"{each.device} with seqrec {each.versions['seqrec']} and torch {each.versions['torch']}"
        for each in records
    }
    notes.append(
        f"Trained on {'; '.join(sorted(machines))}. Times include validation, and memory is the "
        "process's peak, GPU memory excluded. A reused run keeps the figures of its own training."
    )
    return notes + [f"{label} is left out. {cause}" for label, cause in report.failures.items()]


def _record(report: Report, section: Section, row: Row) -> dict[str, object]:
    record: dict[str, object] = {"model": row.label, **row.metrics, **row.costs}
    record |= {f"{name}_deviation": value for name, value in row.deviations.items()}
    for name, each in row.differences.items():
        record |= {f"{name}_difference": each.mean, f"{name}_low": each.low}
        record |= {f"{name}_high": each.high, f"{name}_p": each.p}
    entry = row.line.entry
    return record | {
        "table": section.title,
        "reference": section.reference and section.reference.label,
        "stage": row.line.stage,
        "trainer": _trainer(row),
        "scorer": _scorer(row),
        "seeds": report.seeds,
        **{name: report.protocol[name] for name in ("dataset", "split", "holdout", "repeats")},
        "note": _EQUATION_15 if (entry.model, entry.preset) == ("flsie", "paper") else "",
    }
