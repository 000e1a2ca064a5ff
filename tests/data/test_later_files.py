"""A later file is read as its dataset's log was."""

from dataclasses import replace

import pytest

from seqrec_cli.data.updates import read_like
from seqrec_cli.errors import InputError


@pytest.fixture
def later(write, workspace):
    """The pairs that a file adds to the dataset that was prepared last."""

    def later(content, **reading):
        events = read_like(workspace.load_dataset(), write(content, "today.csv"), **reading)
        return list(zip(events.users, events.items, strict=True))

    return later


def test_row_filters_apply_and_limits_on_the_whole_log_do_not(prepared, later):
    header = "who,item,date,qty,stars,clicked\n"
    prepared(
        header + "al,A,2024-01-02,1,5,1\n" * 2,
        user_col="who",
        min_rating=4,
        drop_users="bot",
        drop_items=["POST"],
        since="2024-01-01",
        until="2024-01-31",
        min_count=2,
    )
    rows = """al,B,2024-03-01,1,5,1\nal,C,2024-03-01,-1,5,1\nal,D,2024-03-01,1,2,1
        al,E,2024-03-01,1,5,0\nbot,F,2024-03-01,1,5,1\nal,POST,2024-03-01,1,5,1
        al,G,2023-03-01,1,5,1\nguest,H,2024-03-01,1,5,1\n"""
    assert later(header + rows) == [("al", "B")]
    assert later(header + "al,C,2024-03-01,-1,5,1\n") == []
    assert later("user_id,item_id\nal,B\n") == [("al", "B")]


def test_dropped_repeats_stay_dropped(prepared, later):
    prepared("user,item\nal,A\nbo,B\n", drop_repeats=True)
    assert later("user,item\nal,A\nal,B\nal,B\ncy,A\n") == [("al", "B"), ("cy", "A")]


def test_float_spellings_find_the_datasets_ids(prepared, later):
    prepared("user,item\n12350.0,5\n7,6.0\n8,5\n8.0,5\n")
    assert later("user,item\n12350,5.0\n7.0,6\n8,5\n9.0,7\n") == [
        ("12350.0", "5"),
        ("7", "6.0"),
        ("8", "5"),
        ("9.0", "7"),
    ]


def test_anonymous_rows_are_left_out(prepared, later):
    prepared("user_id,session_id,item_id\n0,1,A\nal,2,B\n")
    rows = "NA,3,A\n0,4,B\n,5,C\nal,5,D\n"
    assert later("user_id,session_id,item_id\n" + rows) == [("0", "B"), ("al", "C"), ("al", "D")]
    assert later("user_id,session_id,item_id\n,3,A\n") == []


def test_the_order_of_day_and_month_is_recalled(prepared, later):
    prepared("user,item,date\nal,A,25/01/2024\n")
    assert later("user,item,date\nal,C,01/03/2024\nal,B,02/02/2024\n") == [("al", "B"), ("al", "C")]
    assert later("user,item,date\nal,C,1709000000\nal,B,1708000000\n") == [("al", "B"), ("al", "C")]


def test_a_placeholder_date_never_starts_a_history(prepared, later):
    prepared("user,item,date\nal,A,20240101\n")
    assert later("user,item,date\nal,B,20240301\nal,C,0\n") == [("al", "B")]
    with pytest.raises(InputError, match="not times"):
        later("user,item,date\nal,C,0\n")


def test_the_query_is_run_again(prepared, later):
    query = (
        "SELECT buyer_ref AS user, code AS item FROM shop WHERE paid = 'yes' AND code NOT LIKE 'P%'"
    )
    prepared("buyer_ref,code,paid\nal,A1,yes\n", "shop.csv", sql=query)
    assert later("buyer_ref,code,paid\nal,1,yes\nal,2,no\n") == [("al", "1")]
    assert later("user_id,item_id\nal,B\n") == [("al", "B")]
    with pytest.raises(InputError, match="prepared with a query"):
        later("user_id,item_id,state\nal,B,unpaid\n")


def test_two_user_columns_and_an_encoding_are_recalled(prepared, later):
    prepared("a,b,sku\n4,9,чай\n,4,B\n".encode("cp1251"), user_col="a,b", encoding="cp1251")
    for encoding in ("cp1251", "utf-8"):
        assert later("a,b,sku\n,4,чай\n".encode(encoding)) == [("b:4", "чай")]


def test_a_dataset_of_format_1_recalls_its_columns(prepared, write):
    dataset = replace(prepared("who,what\nal,A1\n", user_col="who", item_col="what"), reading={})
    assert read_like(dataset, write("who,what,qty\nal,B,1\nal,C,-1\n")).items == ["B"]


def test_an_ordinal_orders_a_later_file(prepared, later):
    prepared("user,order_number,item\nal,1,A\n")
    assert later("user,order_number,item\nal,3,C\nal,2,B\n") == [("al", "B"), ("al", "C")]
