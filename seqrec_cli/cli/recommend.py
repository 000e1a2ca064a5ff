from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from seqrec_cli.cli import options
from seqrec_cli.cli.output import note, print_json, print_table, printable, say
from seqrec_cli.errors import InputError

if TYPE_CHECKING:
    from seqrec_cli.serving.explain import Explanation
    from seqrec_cli.serving.recommender import Recommender
    from seqrec_cli.serving.request import Limits
    from seqrec_cli.serving.results import Block, Recommendations

_IDS = "ID,... | FILE"
_ForEvents = Annotated[str | None, Option(metavar="X", help="As in prepare, for --events.")]
_ForBoth = Annotated[
    str | None, Option(metavar="X", help="As in prepare, for --events and --new-items.")
]


def recommend(
    run: options.Run = None,
    user: Annotated[
        str | None, Option("--user", metavar="ID", help="For this user, from all their events.")
    ] = None,
    history: Annotated[
        str | None,
        Option(metavar="ID,ID,...", help="For a visitor with these items, oldest first."),
    ] = None,
    everyone: Annotated[bool, Option("--all", help="For every user.")] = False,
    similar: Annotated[str | None, Option(metavar="ITEM", help="Items like this one.")] = None,
    k: Annotated[int, Option("-k", metavar="N", min=1, help="Length of each list.")] = 10,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a .csv, .parquet or .jsonl file.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar=_IDS, help="Never recommend these items.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar=_IDS, help="Recommend none but these items.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(
            metavar="FIELD=VALUE",
            help="Only items with this attribute; a|b is either value. If repeated, all must hold.",
        ),
    ] = None,
    events: Annotated[
        Path | None, Option(metavar="FILE", help="A log of what users did since training.")
    ] = None,
    new_items: Annotated[
        Path | None,
        Option(metavar="FILE", help="Cold start: a table of new items and their attributes."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show which events and attributes carried each item.")
    ] = False,
    repeats: options.Repeats = None,
    stage: options.Stage = "ranker",
    gpu: options.Gpu = None,
    user_col: _ForEvents = None,
    item_col: _ForBoth = None,
    time_col: _ForEvents = None,
    kind_col: _ForEvents = None,
    time_format: _ForEvents = None,
    encoding: _ForBoth = None,
    as_json: options.Json = False,
) -> None:
    """Recommend items for a user, a visitor or everyone.

    Examples: seqrec recommend --user 42 -k 5; seqrec recommend --all --out lists.csv
    """
    if [user, history, similar, everyone or None].count(None) != 3:
        raise InputError(
            "Say whom to recommend for, with exactly one of --user ID, --history ID,ID,..., "
            "--all and --similar ITEM."
        )
    if explain and (everyone or similar is not None or out is not None):
        raise InputError(
            "--explain prints one list. Use it with --user or --history, and no --out."
        )
    conditions = _conditions(where or [])
    if out is not None:
        _check_is_no_input(out, [events, new_items, *(only or []), *(exclude or [])])

    from seqrec_cli.cli.id_lists import listed_ids, typed_ids
    from seqrec_cli.kernels.devices import short_of_memory
    from seqrec_cli.serving import export
    from seqrec_cli.serving.recommender import Recommender

    if out is not None:
        export.format_of(out)
    with short_of_memory():
        recommender = Recommender.load(run, gpu, repeats, stage)
        note(_description(recommender))
        if new_items is not None:
            recommender = recommender.with_new_items(
                new_items, item_col=item_col, encoding=encoding
            )
        if events is not None:
            recommender = recommender.with_events(
                events,
                user_col=user_col,
                item_col=item_col,
                time_col=time_col,
                kind_col=kind_col,
                time_format=time_format,
                encoding=encoding,
            )
        catalogue = recommender.catalogue
        limits: Limits = {
            "only": listed_ids(only, catalogue.ids, "--only") if only else None,
            "exclude": listed_ids(exclude or [], catalogue.ids),
            "where": conditions,
        }
        if everyone:
            _show_all(recommender, recommender.blocks(k, **limits), out, as_json)
            return
        items = None if history is None else typed_ids(history, catalogue.ids)
        if explain:
            _show_explanation(recommender.explain(user, k, history=items, **limits), k, as_json)
            return
        if similar is not None:
            result = recommender.similar(similar, k, **limits)
        else:
            result = recommender.recommend(user, k, history=items, **limits)
    _note_gaps(result, k)
    if out is not None:
        block = catalogue.block_of(result)
        _report_file(recommender, out, export.write(out, [block], catalogue), as_json)
    elif as_json:
        print_json(result.as_json() | ({} if similar is None else {"similar_to": similar}))
    else:
        _print_list(result, has_names=catalogue.names is not None)


def _conditions(assignments: list[str]) -> list[tuple[str, list[str]]]:
    conditions = []
    for assignment in assignments:
        name, equals, values = assignment.partition("=")
        if not equals or name.endswith(("!", "<", ">")):
            raise InputError(f"--where takes field=value, such as brand=Alder, not {assignment!r}.")
        conditions.append((name.strip(), [each.strip() for each in values.split("|")]))
    return conditions


def _check_is_no_input(out: Path, inputs: list[Path | str | None]) -> None:
    for each in filter(None, inputs):
        with suppress(OSError):
            if out.samefile(each):
                raise InputError(f"--out would overwrite the input {each}. Name another file.")


def _description(recommender: Recommender) -> str:
    scorer, run = recommender.scorer, recommender.run
    parts = ["repeats allowed" if recommender.filters.repeats == "allow" else "seen items excluded"]
    parts += ["with transitions"] if scorer.transition_weight else []
    parts.append("with the re-ranker" if scorer.rankers else "no re-ranker")
    return f"Run {run.name}, on the dataset {run.dataset.name}: {', '.join(parts)}."


def _note_gaps(result: Recommendations, k: int) -> None:
    from seqrec_cli.serving.ids import some_of

    if result.skipped:
        note(f"Skipped unknown items in the history: {some_of(result.skipped)}.")
    if result.is_popular:
        note("The history holds no known item, so these are the most popular items.")
    if len(result) < k:
        note(f"Only {len(result):,} of the {k:,} places could be filled: no other item is allowed.")


def _print_list(result: Recommendations, has_names: bool) -> None:
    header = ["Rank", "Item", "Score", "Name"][: 3 + has_names]
    rows = [
        [rank, each.item, f"{each.score:.4f}", each.name][: len(header)]
        for rank, each in enumerate(result, 1)
    ]
    print_table(header, rows)


def _show_explanation(explanation: Explanation, k: int, as_json: bool) -> None:
    from seqrec_cli.cli.explanation import print_explanation

    _note_gaps(explanation.recommendations, k)
    if as_json:
        print_json(explanation.as_json())
    else:
        print_explanation(explanation)


def _show_all(
    recommender: Recommender, blocks: Iterator[Block], out: Path | None, as_json: bool
) -> None:
    from seqrec_cli.serving import export

    if out is not None:
        _report_file(recommender, out, export.write(out, blocks, recommender.catalogue), as_json)
        return
    as_text = export.json_text if as_json else export.csv_text
    chunks = as_text(blocks, recommender.catalogue)
    sys.stdout.writelines(map(printable, chunks) if sys.stdout.isatty() else chunks)
    sys.stdout.flush()


def _report_file(
    recommender: Recommender, out: Path, counts: tuple[int, int], as_json: bool
) -> None:
    users, rows = counts
    if as_json:
        print_json({"run": recommender.run.name, "out": str(out), "users": users, "rows": rows})
    else:
        say(f"Wrote {rows:,} recommendations in {users:,} list{'s' * (users != 1)} to {out}.")
