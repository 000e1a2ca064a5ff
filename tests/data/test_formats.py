"""One log, saved in the ways that people save it, gives one dataset."""

import bz2
import gzip
import io
import json
import lzma
import re
import tarfile
import zipfile
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from seqrec_cli.data.prepare import prepare
from seqrec_cli.errors import InputError

ROWS = [
    ("zoë", "C", 1700000003),
    ("zoë", "A", 1700000001),
    ("al", "café", 1700000009),
    ("zoë", "B", 1700000002),
    ("al", "A", 1700000005),
]
HEADER = ("user_id", "item_id", "timestamp")
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EXPECTED = {"al": ["A", "café"], "zoë": ["A", "B", "C"]}
SECONDS = [1700000005, 1700000009, 1700000001, 1700000002, 1700000003]


def table(separator=",", header=HEADER, rows=ROWS, end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in [header, *rows])


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content.encode())
            archive.addfile(member, io.BytesIO(content.encode()))
    return buffer.getvalue()


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def as_parquet():
    buffer = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(RECORDS), buffer)
    return buffer.getvalue()


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)


CLEAN = table()
DATED = [(user, item, moment(time)) for user, item, time in ROWS]
HALVES = {"day-2.csv": table(rows=ROWS[:2]), "day-10.csv": table(";", rows=ROWS[2:])}
SAVED = {
    "plain": CLEAN,
    "semicolons": table(";"),
    "tabs": table("\t"),
    "bars": table("|"),
    "spaces": table(" "),
    "space after comma": table(", "),
    "quoted": table(rows=[[f'"{cell}"' for cell in row] for row in ROWS]),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": table("\t", end="\r\n").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": table(end="\r\n"),
    "cr": table(end="\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "header case": table(header=("User ID", "ITEM_ID ", "TimeStamp")),
    "shop names": table(header=("CustomerNo", "SKU", "Order Date")),
    "recbole": table("\t", ("user_id:token", "item_id:token", "timestamp:float")),
    "empty rows": table(end="\n\n") + ",,\n  \n",
    "title": f'Customer "product report\nMade on,2024-01-01\n\n{CLEAN}',
    "trailing separator": "user_id,item_id,timestamp\n" + table(end=",\n").split("\n", 1)[1],
    "optional last field": table(header=(*HEADER, "note")),
    "column order": table(header=HEADER[::-1], rows=[row[::-1] for row in ROWS]),
    "two files joined": table(rows=ROWS[:2]) + table(rows=ROWS[2:]),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=1),
    "nested json": "\n".join(
        json.dumps({"user": {"id": u}, "item": {"id": i}, "ts": t}) for u, i, t in ROWS
    ),
    "python literals": "\n".join(map(repr, RECORDS)),
    "parquet": as_parquet(),
    "workbook": workbook(notes=[["About"]], log=[["Title"], [], HEADER, *DATED]),
    "two sheets": workbook(a=[HEADER, *ROWS[:2]], b=[HEADER, *ROWS[2:]]),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped({"README.txt": "Hello", "__MACOSX/._a": "x", **HALVES}),
    "tar": tarred({f"./{name}": content for name, content in HALVES.items()}),
    "workbook in a zip": zipped({"a.xlsx": workbook(log=[HEADER, *ROWS])}),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_events(way, prepared, histories):
    dataset = prepared(SAVED[way], "log.data")
    assert histories(dataset) == EXPECTED
    assert (dataset.times // 10**6).tolist() == SECONDS


@pytest.mark.parametrize(
    "frame",
    [
        pa.Table.from_pylist(RECORDS),
        pa.Table.from_pylist(RECORDS).to_reader(),
        pd.DataFrame(DATED, columns=HEADER).set_index("timestamp"),
        pd.DataFrame(DATED, columns=HEADER).astype({"item_id": "category"}),
        pd.DataFrame(RECORDS).assign(
            timestamp=lambda frame: pd.to_datetime(
                frame.timestamp, unit="s", utc=True
            ).dt.tz_convert("Asia/Tokyo")
        ),
    ],
)
def test_data_frames(frame, histories):
    dataset = prepare(frame, name="shop")
    assert histories(dataset) == EXPECTED
    assert (dataset.times // 10**6).tolist() == SECONDS


def test_ids_that_pandas_made_floats_are_whole_again(histories, dropped, values):
    log = pd.DataFrame({"user_id": [17850, None, 17850], "item_id": [1, "b", "c"]})
    dataset = prepare(log, items=pd.DataFrame({"item_id": ["c"], "tags": [["x", "y"]]}))
    assert histories(dataset) == {"17850": ["1", "c"]}
    assert dropped(dataset) == {"no user": 1}
    assert values(dataset.item_fields[0]) == [[], ["x", "y"]]


def test_ids_are_text_in_code_point_order(prepared, histories):
    ids = ["0", "7", "007", "NA", "1e3", "a,b", "Nan", "é", "Z", "😀", "\uff21", "'; DROP--"]
    dataset = prepared("user_id,item_id\n" + "".join(f'07,"{each}"\n' for each in ids))
    assert histories(dataset) == {"07": ids}
    assert dataset.item_ids.tolist() == sorted(ids)


def test_names_and_paths_with_quotes_sql_and_wildcards_stay_text(write, histories):
    write("a,b\nwrong,file\n", "it's 1 x/log.csv")
    path = write("""\"u""); DROP TABLE raw; --",i'x\n1,A\n""", "it's [1] */log.csv")
    dataset = prepare(path, user_col='u"); DROP TABLE raw; --', item_col="i'x")
    assert histories(dataset) == {"1": ["A"]}


def test_files_of_a_folder_are_read_in_counting_order(write, histories):
    for part in (10, 2, 1):
        path = write(f"user,item\nu,{part}\n", f"parts/part-{part}.csv")
    assert histories(prepare(path.parent)) == {"u": ["1", "2", "10"]}
    assert histories(prepare([path, path.parent])) == {"u": ["1", "2", "10"]}


def test_only_a_publishers_extras_are_left_out_of_a_folder(write, histories):
    for name in ("ratings.csv", "tags.csv", "_views.csv", "_SUCCESS", ".hidden/a.csv"):
        write(f"user,item\nu,{name}\n", f"export/{name}")
    folder = write("", "export/README").parent
    assert histories(prepare(folder)) == {"u": ["_views.csv", "ratings.csv"]}


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_one_user_per_line(separator, prepared, histories):
    dataset = prepared("1 9 8 7\n2 8\n3 5 5\n".replace(" ", separator))
    assert histories(dataset) == {"1": ["9", "8", "7"], "2": ["8"], "3": ["5", "5"]}


def test_lines_of_equal_length_need_a_flag(prepared, histories):
    with pytest.raises(InputError, match=r"--user-col.*--sequences"):
        prepared("1 9 8\n2 8 7\n")
    assert histories(prepared("1 9 8\n2 8 7\n", sequences=True))["2"] == ["8", "7"]
    assert histories(prepared("1 9 8\n2 8 7\n", user_col="3", item_col="1"))["7"] == ["2"]


def test_an_item_that_is_a_usual_column_name_is_no_header(prepared, histories):
    dataset = prepared("al,book\nbo,pen\n", user_col="1", item_col="2")
    assert histories(dataset) == {"al": ["book"], "bo": ["pen"]}


def test_known_files_without_a_header(prepared, histories):
    expected = {"A2EM03F99X3RJZ": ["0132793040"]}
    assert histories(prepared("A2EM03F99X3RJZ,0132793040,5.0,1365811200\n")) == expected
    assert histories(prepared("0132793040,A2EM03F99X3RJZ,5.0,1365811200\n")) == expected
    ratings = "1::5::1::1016844326\n1::4::1::997850472\n"
    assert histories(prepared(ratings, "ratings.dat")) == {"1": ["4", "5"]}
    visits = "0\t2010-10-19T23:55:27Z\t30.2\t-97.7\t9\n0\t2010-10-18T22:17:43Z\t30.2\t-97.7\t0\n"
    assert histories(prepared(visits)) == {"0": ["0", "9"]}


def test_quotes_in_tab_separated_text_may_be_ordinary_characters(prepared):
    dataset = prepared('user\titem\ttitle\n1\tA\t"Big" pan\n1\tB\t12" tin\n')
    assert dataset.item_names.tolist() == ['"Big" pan', '12" tin']


def test_quoted_fields_may_hold_separators_and_line_breaks(prepared, histories):
    log = 'user,note,item\n1,"two\nlines",A\n1, "a, ""b""",B\n1,"",C\n1,"comma,",D'
    assert histories(prepared(log)) == {"1": ["A", "B", "C", "D"]}


def test_every_dropped_row_is_counted(prepared, dropped):
    faulty = ",A,1700000000\nal,,1700000000\nal,A,soon\nal,A,1700000000,extra,more\n"
    dataset = prepared(CLEAN + faulty)
    assert dropped(dataset) == {
        "more fields than the header": 1,
        "no user": 1,
        "no item": 1,
        "missing or unreadable time": 1,
    }
    assert (dataset.summary["read"]["events"], dataset.event_count) == (9, 5)
    assert dropped(prepared(SAVED["json lines"] + '\n{"user_id": "a')) == {"not valid JSON": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user_id,item_id\n", "no events"),
        ("who,what\na1,b1\n", r"'who', 'what'.*--user-col and --item-col"),
        ("customer_id,client_id,sku\n1,2,3\n", r"'customer_id' or 'client_id'.*--user-col"),
        ("user,item,shipped\n1,2,2024-01-02\n", r"'shipped'.*--time-col none"),
        ('user,item\n1,"A\n1,B\n1,C\n', "quote.*line 2"),
        ('user,item,note\n1,A,12"\n1,B,"say ""hi""\n1,C,x\n', "quote.*line 3"),
        ('user,item,note\n1,A,"\n1,B,x\n', "quote.*line 2"),
        ('user,item,note\n1,A,"open\n1,B,"shut"\n1,C,x\n', "quote.*line 2"),
        ('user,item\n1,"A\n1,B"\n1,C\n', "stray quote"),
        ("user,item\n1,a,b,c\n1,a,b,c\n1,a\n", "Too many rows"),
        ("user,item\n1,é\n1,".encode() + b"\xe9\n", "one known encoding"),
        ("<!DOCTYPE html><p>Not found", "web page"),
        (bytes(range(256)) * 8, "not text"),
        (SAVED["gzip"][:-20], "cut short"),
        (SAVED["zip"][:-30], "cut short"),
        (SAVED["zstd"][:-9], "cut short"),
        (SAVED["parquet"][:-30], "cannot be read"),
        (SAVED["json array"][:-30], "cannot be read"),
        (zipped({"a.csv": CLEAN, "b.csv": "user,item\n1,2\n"}), "cannot be ordered"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_bad_files_name_their_cause(content, message, prepared):
    with pytest.raises(InputError, match=message):
        prepared(content)


def test_an_archive_writes_nothing_outside_its_folder(tmp_path, prepared, histories):
    outside = tmp_path / "outside.csv"
    for pack in (zipped, tarred):
        members = {str(outside): HALVES["day-2.csv"], f"../../..{outside}": HALVES["day-10.csv"]}
        assert histories(prepared(pack(members), "log.bin")) == EXPECTED
        assert not outside.exists()


def nested_gzip(layers):
    return gzip.compress(nested_gzip(layers - 1)) if layers else CLEAN.encode()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "user,item\n1," + "x" * (17 << 20), "line of over 16 MiB"),
        (lambda: '{"user": 1, "item": ' + "[" * 70 + "]" * 70 + "}", "more than 64 deep"),
        (lambda: '{"user": 1, "item": ' + "[" * 10**5 + "]" * 10**5 + "}", "more than 64 deep"),
        (lambda: "user,item" + ",x" * 3000 + "\n1,2\n", "over 2,000 columns"),
        (lambda: 'user,item\n1,"a\n' + "1,2\n" * (9 << 20) + '1,"a"\n', "quote.*line 2"),
        (lambda: nested_gzip(5), "more than 4 deep"),
        (lambda: gzip.compress(bytes(8 << 20)), "expands to over 200 times"),
    ],
)
def test_limits(make, message, prepared, monkeypatch):
    monkeypatch.setattr("seqrec_cli.data.readers.files.FREE_EXPANSION", 1 << 20)
    with pytest.raises(InputError, match=message):
        prepared(make())


def test_a_sheet_with_one_far_cell_is_refused(prepared):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1000000"] = "x"
    book.save(buffer)
    with pytest.raises(InputError, match="50,000,000 cells"):
        prepared(buffer.getvalue())


def test_a_far_cell_is_refused_where_the_sheet_does_not_state_its_size(prepared):
    with zipfile.ZipFile(io.BytesIO(workbook(log=[["x"], ["y"]]))) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    sheet = re.sub("<dimension[^>]*>", "", parts["xl/worksheets/sheet2.xml"])
    parts["xl/worksheets/sheet2.xml"] = sheet.replace('r="A2"', 'r="XFD1048576"')
    with pytest.raises(InputError, match="50,000,000 cells"):
        prepared(zipped(parts))


def test_two_stray_quotes_swallow_no_rows(prepared, histories):
    log = 'user,item,note\n1,A,"Open\n1,B,x\n1,C,7 inch"\n1,D,x\n'
    assert histories(prepared(log.replace(",", "\t"))) == {"1": ["A", "B", "C", "D"]}
    with pytest.raises(InputError, match=r"quote.*line 2"):
        prepared(log)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_note_of_several_lines_is_one_field(separator, prepared, histories):
    rows = [(1, "A", '"Red\nand ""big"", soft, warm"'), (1, "B", '"\n\n"')]
    assert histories(prepared(table(separator, ("user", "item", "note"), rows))) == {
        "1": ["A", "B"]
    }


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_two_encodings_far_apart_are_refused(encodings, prepared):
    first, last = ("u,café\n".encode(each) for each in encodings)
    with pytest.raises(InputError, match="line 400,003 is"):
        prepared(b"user,item\n" + first + b"u,tea\n" * 400_000 + last)
