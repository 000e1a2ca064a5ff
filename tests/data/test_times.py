import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from seqrec_cli.errors import InputError

MOMENTS = [
    datetime(2023, 12, 31, 23, 5, tzinfo=UTC),
    datetime(2024, 2, 1, 0, 30, tzinfo=UTC),
    datetime(2024, 5, 3, 12, 0, tzinfo=UTC),
]
INDIA = timezone(timedelta(hours=5, minutes=30))


def log_of(times):
    return "user;item;time\n" + "".join(f"u;{item};{time}\n" for item, time in enumerate(times))


def serial(moment):
    return (moment - datetime(1899, 12, 30, tzinfo=UTC)) / timedelta(days=1)


PATTERNS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%d %I:%M %p",
    "%Y/%m/%d %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%y %I:%M:%S %p",
    "%d.%m.%Y, %H:%M",
    "%d-%b-%y %H:%M",
    "%B %d, %Y at %I:%M%p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%a %b %d %H:%M:%S %z %Y",
    "%d/%b/%Y:%H:%M:%S %z",
    "%Y%m%d%H%M%S",
]
SPELLINGS = {pattern: lambda t, pattern=pattern: t.strftime(pattern) for pattern in PATTERNS} | {
    "seconds": lambda t: int(t.timestamp()),
    "float seconds": lambda t: t.timestamp(),
    "grouped seconds": lambda t: f"{int(t.timestamp()):,}",
    "milliseconds": lambda t: int(t.timestamp()) * 10**3,
    "microseconds": lambda t: int(t.timestamp()) * 10**6,
    "nanoseconds": lambda t: int(t.timestamp()) * 10**9,
    "mixed units": lambda t: int(t.timestamp()) * (1000 if t.year == 2023 else 1),
    "mixed spellings": lambda t: t.isoformat() if t.month == 2 else int(t.timestamp()),
    "offset": lambda t: t.astimezone(INDIA).isoformat(),
    "spaced offset": lambda t: t.astimezone(INDIA).strftime("%Y-%m-%d %H:%M %z"),
    "unpadded": lambda t: f"{t.month}/{t.day}/{t.year} {t.hour}:{t.minute:02}",
    "spreadsheet": lambda t: f"{serial(t):.10f}",
    "spreadsheet comma": lambda t: f"{serial(t):.10f}".replace(".", ","),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling, prepared):
    dataset = prepared(log_of(map(SPELLINGS[spelling], MOMENTS[::-1])))
    assert dataset.times.tolist() == [int(moment.timestamp()) * 10**6 for moment in MOMENTS]
    assert dataset.items.tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    "times",
    [
        [1700000000000000003, 1700000000000000002, 1700000000000000001],
        [f"2024-01-01T00:00:00.00000000{digit}Z" for digit in (3, 2, 1)],
        ["2024-01-01 00:00:00.5", "2024-01-01 00:00:00.25", "2024-01-01"],
        [f"2024-01-01T00:00:00.123456{digit}+01:00" for digit in (3, 2, 1)],
        ["1 Oct 2024", "30 Sept 2024", "2 May 2024"],
        [1.75, 1.5, -2],
        [0.0000003, 0.0000002, 0.0000001],
        [200_000_000_000, 50_000_000_000, 0],
        ["2024-10-27T02:10:00+01:00", "2024-10-27T02:50:00+02:00", "1969-01-01"],
        [20240102, 20231231, 20231130],
    ],
)
def test_order_survives(times, prepared):
    assert prepared(log_of(times)).items.tolist() == [2, 1, 0]


def test_an_open_order_is_refused_until_it_is_named(prepared):
    log = log_of(["01/02/2024", "02/01/2024"])
    with pytest.raises(InputError, match="--time-format day-first or --time-format month-first"):
        prepared(log)
    assert prepared(log, time_format="day-first").items.tolist() == [1, 0]
    assert prepared(log, time_format="month-first").items.tolist() == [0, 1]
    assert prepared(log, time_format="%d/%m/%Y").items.tolist() == [1, 0]


def test_the_last_of_many_rows_settles_the_order(prepared):
    dataset = prepared(log_of(["01/02/2024"] * 30_000 + ["01/13/2024"]))
    assert dataset.summary["times"]["first"] == "2024-01-02T00:00:00Z"


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["13/01/2024", "01/13/2024"], "mix two orders"),
        (["24-01-15", "24-01-16"], "day-first or year-first"),
        (["2024-01-01 10:00 EST", "2024-07-01 10:00 EDT"], "not times.*--time-format"),
        (["", "", "1"], "not times"),
        (["2024-01-01"] * 200 + ["1 Okt 2024"] * 11, "'1 Okt 2024' in row 201"),
    ],
)
def test_refusals(times, message, prepared):
    with pytest.raises(InputError, match=message):
        prepared(log_of(times))


def test_a_date_column_and_a_time_column_are_joined(prepared, histories):
    log = "user,item,Date,Time\nu,B,2024-01-02,10:00\nu,A,2024-01-02,9:00\nu,C,2024-01-03,8:00\n"
    assert histories(prepared(log)) == {"u": ["A", "B", "C"]}
    assert histories(prepared(log, time_col="none")) == {"u": ["B", "A", "C"]}


@pytest.mark.parametrize("threads", ["1", "4"])
def test_equal_times_keep_file_order(threads, prepared, histories, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    generator = random.Random(0)
    rows = [[generator.randrange(size) for size in (50, 1000, 3)] for _ in range(130_000)]
    expected = {}
    for user, item, _ in sorted(rows, key=lambda row: row[2]):
        expected.setdefault(str(user), []).append(str(item))
    log = "user,item,time\n" + "".join(f"{user},{item},{time}\n" for user, item, time in rows)
    assert histories(prepared(log)) == expected


@pytest.mark.parametrize("placeholder", ["0", "-1", "99991231", "2958465", "253402300799"])
@pytest.mark.parametrize(
    "spelling", ["seconds", "milliseconds", "spreadsheet", "%Y%m%d%H%M%S", "%Y-%m-%d %H:%M:%S"]
)
def test_a_placeholder_costs_one_row(spelling, placeholder, prepared, dropped):
    dataset = prepared(log_of([*map(SPELLINGS[spelling], MOMENTS), placeholder]))
    assert dataset.times.tolist() == [int(moment.timestamp()) * 10**6 for moment in MOMENTS]
    assert dropped(dataset) == {"missing or unreadable time": 1}


@pytest.mark.parametrize(
    ("usual", "placeholder", "time_format"),
    [
        ("20240301", "99991231", None),
        ("20240301", "20240000", None),
        ("45352", "99999999", "spreadsheet"),
        ("1709251200", "0", "seconds"),
        *(
            ("2024-03-01", day, None)
            for day in ("1970-01-01", "1900-01-01", "0000-00-00", "9999-12-31")
        ),
    ],
)
def test_common_placeholders_are_counted(usual, placeholder, time_format, prepared, dropped):
    dataset = prepared(log_of([usual] * 90 + [placeholder] * 10), time_format=time_format)
    assert (
        dataset.summary["times"]["first"]
        == dataset.summary["times"]["last"]
        == "2024-03-01T00:00:00Z"
    )
    assert dropped(dataset) == {"missing or unreadable time": 10}


def test_a_counter_is_not_read_as_spreadsheet_days(prepared):
    assert prepared(log_of(range(0, 90_000, 100))).event_count == 900


def test_a_log_too_large_to_sort_in_memory_gives_the_same_dataset(prepared, monkeypatch):
    rows = (f"{n % 7 or ''},s{n % 5}{n % 7},{n % 11 or ''},{n * 37 % 13}\n" for n in range(500))
    log = "user,session,item,time\n" + "".join(rows)
    in_memory = prepared(log).fingerprint
    monkeypatch.setattr("seqrec_cli.data.readers.events._SORTING_BYTES_PER_ROW", 10**9)
    assert prepared(log).fingerprint == in_memory
