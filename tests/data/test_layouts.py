"""Lists, nested events, and layouts that take a query."""

import json
import shlex

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from seqrec_cli.data.prepare import prepare
from seqrec_cli.errors import InputError

EXPECTED = {"1": ["A", "B", "C"], "2": ["B"]}
T = 1_700_000_000


def events(*pairs):
    return [{"aid": item, "ts": T + second, "type": "view"} for item, second in pairs]


NESTED = {
    "events": [
        {"session": 1, "events": events(("C", 3), ("A", 1), ("B", 2))},
        {"session": 2, "events": events(("B", 1))},
    ],
    "items": [
        {"user": {"id": 1}, "ts": T, "params": [{"key": "x"}], "items": []},
        {
            "user": {"id": 1},
            "ts": T + 2,
            "params": [],
            "items": [{"item_id": "B"}, {"item_id": "C"}],
        },
        {"user": {"id": 1}, "ts": T + 1, "params": [], "items": [{"item_id": "A"}]},
        {"user": {"id": 2}, "ts": T + 1, "params": [], "items": [{"item_id": "B"}]},
    ],
    "products": [
        {"user": 1, "products": [{"id": each} for each in "ABC"]},
        {"user": 2, "products": [{"id": "B"}]},
    ],
    "parallel lists": [
        {"user": 1, "item_id-list": ["B", "A", "C"], "timestamp-list": [T + 2, T + 1, T + 3]},
        {"user": 2, "item_id-list": ["B"], "timestamp-list": [T]},
    ],
}


@pytest.mark.parametrize("layout", NESTED)
def test_lists_are_opened_in_every_format(layout, prepared, tmp_path, histories):
    records = NESTED[layout]
    assert histories(prepared("\n".join(map(json.dumps, records)))) == EXPECTED
    parquet.write_table(pa.Table.from_pylist(records), tmp_path / "log.parquet")
    assert histories(prepare(tmp_path / "log.parquet")) == EXPECTED


def test_lists_from_pandas_and_under_other_names(prepared, histories):
    frame = pd.DataFrame({"user": [1, 2], "seen": [["A", "B", "C"], ["B"]]})
    assert histories(prepare(frame, item_col="seen")) == EXPECTED
    assert histories(prepared(frame.to_csv(index=False), item_col="seen")) == EXPECTED
    nested = "\n".join(map(json.dumps, NESTED["events"]))
    assert prepared(nested, item_col="events").kind_names == ("view",)
    assert histories(prepared(nested, item_col="events.aid")) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["A B C\tD"], "ABCD"),
        (["A\tB", "A B\tC", "A B C\tD"], "ABCD"),
        (["A B C\tD", "A B\tC", "A\tB"], "ABCD"),
        (["A\tB", "A B\tC", "B C\tD", "C D\tA"], "ABCDA"),
        (["A B\tC", "D\tA"], "ABCDA"),
    ],
)
def test_listed_histories_count_each_event_once(rows, expected, prepared, histories):
    header = "user_id:token\titem_id_list:token_seq\titem_id:token\n"
    assert histories(prepared(header + "".join(f"u\t{row}\n" for row in rows))) == {
        "u": [*expected]
    }


def test_more_usual_names(prepared, histories):
    log = "Member_number,itemDescription,FeedbackType\n1,oat milk,like\n"
    assert (histories(prepared(log)), prepared(log).kind_names) == ({"1": ["oat milk"]}, ("like",))


@pytest.mark.parametrize(
    ("files", "choices"),
    [
        (
            {"a.tsv": "1\t1\t2024-01-01 10:00\tN1 N2 N3\n2\t2\t2024-01-01 10:00\tN2 N4\n"},
            {"user_col": "2", "item_col": "4"},
        ),
        ({"a.csv": "user,Item 1,Item 2,Item 3\n1,N1,N2,N3\n2,N2,N4,\n"}, {}),
        (
            {
                "a.csv": "user,line_item_1,line_item_2\n1,sku:N1|n:1,n:1|sku:N2\n"
                "1,sku:N3,\n2,sku:N2,sku:N4\n"
            },
            {"item_col": "line_item_1"},
        ),
        (
            {
                "order.csv": "order_id,user_id,order_number\n8,1,2\n9,1,1\n7,2,1\n",
                "lines-1.csv": "order_id,sku,add_to_cart_order\n8,N3,1\n9,N2,2\n9,N1,1\n",
                "lines-2.csv": "order_id,sku,add_to_cart_order\n7,N2,1\n7,N4,2\n",
            },
            {},
        ),
    ],
)
def test_a_refusal_shows_a_query_that_works(files, choices, write, histories):
    paths = [write(content, name) for name, content in files.items()]
    with pytest.raises(InputError, match="--sql") as refusal:
        prepare(paths, **choices)
    _, query = shlex.split(str(refusal.value).partition("pass: ")[2])
    assert histories(prepare(paths, sql=query)) == {"1": ["N1", "N2", "N3"], "2": ["N2", "N4"]}


def test_a_time_is_never_cut_into_items(prepared):
    with pytest.raises(InputError, match="holds times"):
        prepared("u\t3/14/2024 9:05:00 AM\tA B\n", sequences=True)
