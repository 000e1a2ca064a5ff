"""seqrec prepare"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from typer import Argument, Option

from seqrec_cli.cli.options import Json, Repeats
from seqrec_cli.cli.output import note, print_json, print_table, say


def _option(flag: str, metavar: str, text: str, **limits: Any) -> Any:
    return Option(flag, metavar=metavar, help=text, **limits)


Text = str | None
Count = int | None


def prepare(
    sources: Annotated[list[str], Argument(metavar="NAME | FILE...", show_default=False)],
    name: Annotated[
        Text, _option("--name", "N", "Name of the dataset. Default: the file's.")
    ] = None,
    from_path: Annotated[
        Text,
        _option("--from", "PATH", "A built-in dataset's file or folder, in place of a download."),
    ] = None,
    protocol: Annotated[
        Literal["published", "paper", "raw"] | None,
        Option(help="A built-in dataset's filters: the usual ones (default), a paper's, or none."),
    ] = None,
    items: Annotated[
        Text, _option("--items", "FILE", "Table of item names and attributes.")
    ] = None,
    users: Annotated[Text, _option("--users", "FILE", "Table of user attributes.")] = None,
    item_fields: Annotated[
        Text,
        _option(
            "--item-fields",
            "C,C",
            "Columns of --items, or of the log, to use as attributes; "
            "C:number or C:category sets a type.",
        ),
    ] = None,
    user_fields: Annotated[Text, _option("--user-fields", "C,C", "The same for --users.")] = None,
    user_col: Annotated[
        Text,
        _option(
            "--user-col",
            "C",
            "Column of user ids: a name, or a position from 1. With A,B, the first that is filled.",
        ),
    ] = None,
    item_col: Annotated[Text, _option("--item-col", "C", "Column of item ids.")] = None,
    time_col: Annotated[
        Text, _option("--time-col", "C", "Column of times; DATE+TIME for two; none for file order.")
    ] = None,
    rating_col: Annotated[
        Text, _option("--rating-col", "C", "Column that --min-rating tests.")
    ] = None,
    session_col: Annotated[
        Text, _option("--session-col", "C", "Column of session ids, or none.")
    ] = None,
    kind_col: Annotated[
        Text, _option("--kind-col", "C", "Column of kinds of event (view, purchase), or none.")
    ] = None,
    order_col: Annotated[
        Text, _option("--order-col", "C", "Column of order ids, which group baskets; or none.")
    ] = None,
    quantity_col: Annotated[
        Text, _option("--quantity-col", "C", "Column in which a negative is a return; or none.")
    ] = None,
    label_col: Annotated[
        Text, _option("--label-col", "C", "Column in which 0 is a row not clicked; or none.")
    ] = None,
    missing_ids: Annotated[
        Text,
        _option(
            "--missing-ids",
            "X,Y",
            "User ids that mean nobody, or none. Default: such as 0, NA and guest, where they "
            "dwarf the real users.",
        ),
    ] = None,
    sql: Annotated[
        Text,
        _option(
            "--sql", "QUERY", "One SELECT that gives the log. Each file is a table, and so is log."
        ),
    ] = None,
    time_format: Annotated[
        Text,
        _option(
            "--time-format",
            "F",
            "day-first, month-first, year-first, seconds, milliseconds, microseconds, "
            "nanoseconds, spreadsheet, ordinal, or a pattern such as '%d.%m.%Y'.",
        ),
    ] = None,
    encoding: Annotated[
        Text, _option("--encoding", "E", "Of text that is not UTF-8, UTF-16 or Windows-1252.")
    ] = None,
    sheet: Annotated[
        Text, _option("--sheet", "S", "Sheet of a workbook. Default: all that hold events.")
    ] = None,
    sequences: Annotated[
        bool, Option("--sequences", help="Each line is a user, then their items in order.")
    ] = False,
    min_rating: Annotated[
        float | None, _option("--min-rating", "R", "Drop events rated under R.")
    ] = None,
    drop_users: Annotated[
        list[str] | None,
        _option("--drop-users", "IDS", "Drop these users: a list with commas, or a file."),
    ] = None,
    drop_items: Annotated[
        list[str] | None, _option("--drop-items", "IDS", "The same for items, such as postage.")
    ] = None,
    since: Annotated[
        Text, _option("--since", "DATE", "Drop events before this date or time.")
    ] = None,
    until: Annotated[
        Text, _option("--until", "DATE", "Drop events after this date or time.")
    ] = None,
    drop_duplicates: Annotated[
        bool,
        Option(
            "--drop-duplicates", help="Keep one of the rows with equal user, item, time and kind."
        ),
    ] = False,
    drop_repeats: Annotated[
        bool, Option("--drop-repeats", help="Keep a user's first event with each item.")
    ] = False,
    min_count: Annotated[
        Count,
        _option(
            "--min-count",
            "N",
            "Drop users and items with under N events, until none is left.",
            min=0,
        ),
    ] = None,
    min_user_events: Annotated[
        Count, _option("--min-user-events", "N", "The same for users alone.", min=0)
    ] = None,
    min_item_events: Annotated[
        Count, _option("--min-item-events", "N", "The same for items alone.", min=0)
    ] = None,
    session_gap: Annotated[
        Text, _option("--session-gap", "SPAN", "A longer pause starts a session: 30m, 12h, 1d.")
    ] = None,
    min_session_events: Annotated[
        Count, _option("--min-session-events", "N", "Drop sessions with under N events.", min=0)
    ] = None,
    min_user_sessions: Annotated[
        Count, _option("--min-user-sessions", "N", "Drop users with under N sessions.", min=0)
    ] = None,
    split: Annotated[
        Literal["auto", "last", "basket", "time"] | None,
        Option(
            help="Hold out each user's last two events, their last two baskets, or all events "
            "after two dates. Default: basket for order logs, else last."
        ),
    ] = None,
    valid: Annotated[
        Text, _option("--valid", "FILE", "Validation events of a given split; FILE... trains.")
    ] = None,
    test: Annotated[Text, _option("--test", "FILE", "Test events of a given split.")] = None,
    valid_from: Annotated[
        Text,
        _option("--valid-from", "DATE", "First cut of --split time. Default: at 80% of events."),
    ] = None,
    test_from: Annotated[
        Text, _option("--test-from", "DATE", "Second cut. Default: at 90%.")
    ] = None,
    repeats: Repeats = None,
    as_json: Json = False,
) -> None:
    """Turn a log into a dataset to train on.

    FILE is CSV, TSV, JSON lines, Parquet, a workbook, RecBole's atomic files or one user per
    line; it may be compressed, an archive or a folder. It needs a user and an item per event.

    NAME is demo, beauty, yelp, yelp-open, gowalla, ml-100k, ml-1m, ml-latest-small,
    luxury-beauty, software, digital-music, online-retail, or amazon-YEAR-CATEGORY for 2014, 2018
    or 2023, such as amazon-2023-all-beauty.
    """
    # Every other parameter is the library's choice of the same name.
    choices = {key: value for key, value in locals().items() if key not in ("sources", "as_json")}
    choices = {key: value for key, value in choices.items() if value is not False}
    for key in ("item_fields", "user_fields"):
        choices[key] = choices[key] and [each.strip() for each in choices[key].split(",")]
    for key in ("drop_users", "drop_items"):
        choices[key] = ",".join(choices[key]) if choices[key] else None

    try:
        from seqrec_cli.data.prepare import prepare

        dataset = prepare(sources[0] if len(sources) == 1 else sources, **choices)
    except KeyboardInterrupt:
        note("Interrupted. Every dataset in the workspace is whole.")
        raise
    result = {
        "dataset": dataset.name,
        "users": dataset.user_count,
        "items": dataset.item_count,
        "events": dataset.event_count,
        "fingerprint": dataset.fingerprint,
        **dataset.summary,
    }
    if as_json:
        for line in _dropped(result):
            note(line)
        print_json(result)
    else:
        _print_summary(result)


def _print_summary(result: Mapping[str, Any]) -> None:
    say(f"Prepared {result['dataset']}: {_counts(result)}.")
    for title, text in _facts(result):
        say(f"  {title:<12}{text}")
    for line in _dropped(result) or ["No row was dropped."]:
        say(line)
    if paper := result.get("paper"):
        say("")
        rows = [
            [name, *("-" if each is None else f"{each:,}" for each in pair.values())]
            for name, pair in paper["counts"].items()
        ]
        print_table(["", "here", f"{paper['name']} paper"], rows)
        say(paper["caveat"])


def _counts(counts: Mapping[str, Any], unit: str = "events") -> str:
    return f"{counts['users']:,} users, {counts['items']:,} items, {counts['events']:,} {unit}"


def _dropped(result: Mapping[str, Any]) -> list[str]:
    lines = [
        f"  {each['rows']:>10,}  {each['reason']}"
        + (f" (first: {each['example']})" if each["example"] else "")
        for each in result["dropped"]
    ]
    return lines and [f"Read {_counts(result['read'], 'rows')}, and dropped:", *lines]


def _facts(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    lengths = "{min:,} to {max:,} events, median {median:,.10g}, mean {mean:,.1f}"
    yield "histories", lengths.format(**result["history_lengths"])
    if anonymous := result.get("anonymous"):
        yield "anonymous", "{histories:,} of the users, with {events:,} events".format(**anonymous)
    if times := result.get("times"):
        yield (
            "times",
            "{first} to {last}; {tied_share:.1%} tie with the event before".format(**times),
        )
    if "sessions" in result:
        yield "sessions", f"{result['sessions']:,}"
    if kinds := result.get("kinds"):
        yield "kinds", ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    policy = "may be recommended" if result["repeats"] == "allow" else "are excluded"
    yield "repeats", f"{result['repeat_share']:.1%} of training events; seen items {policy}"
    split = result["split"]
    yield "split", "{kind}: {train:,} train, {valid:,} validation, {test:,} test".format(**split)
    if split["kind"] == "time":
        for part in ("valid", "test"):
            skipped = split[f"{part}_skipped_no_history"]
            yield "", f"{part} from {split[f'{part}_from']}; {skipped:,} skipped for no history"
    if split["kind"] == "given":
        skipped = split["valid_skipped_no_history"] + split["test_skipped_no_history"]
        yield "", f"{skipped:,} held-out events skipped for no history"
    if "named_items" in result:
        yield "names", f"{result['named_items'] / result['items']:.0%} of items"
    for side in ("item", "user"):
        for field in result[f"{side}_fields"]:
            text = "{name}: {kind}, {values:,} values, on {coverage:.0%}".format(**field)
            yield "attribute", f"{text} of {side}s"
