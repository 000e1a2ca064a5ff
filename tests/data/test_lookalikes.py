"""Columns and files whose usual name misleads, and those whose name is only near a usual one."""

import json
import re

import pytest

from seqrec_cli.data.prepare import prepare
from seqrec_cli.data.updates import read_like, read_new_items
from seqrec_cli.errors import InputError


def log_with(column, values):
    rows = (f"u,{item},{value}\n" for item, value in zip("ABCDEFGHIJKLMN", values, strict=False))
    return f"user,item,{column}\n" + "".join(rows)


def test_a_label_with_a_third_value_drops_nothing_now_or_later(prepared, write, dropped):
    dataset = prepared(log_with("label", [0, 1, 1, 0, 2]))
    assert dropped(dataset) == {}
    assert read_like(dataset, write(log_with("label", [0, 1]), "new.csv")).items == ["A", "B"]


def test_a_label_is_judged_by_the_whole_column(prepared, dropped):
    log = "user,item,label\n" + "u,A,0\nu,A,1\n" * 600
    assert dropped(prepared(log + "u,A,2\n" * 100)) == {}
    assert dropped(prepared(log + "u,A,2\n")) == {"not clicked": 600}
    assert dropped(prepared("user,item,label\nu,A,0\nu,B,1\nu,C,1\nTotal,,2\n"))["not clicked"] == 1


def test_a_user_key_that_the_first_records_lack(prepared):
    records = [{"anonymous_id": "a", "item": "A"}] * 1001
    records += [{"anonymous_id": f"b{n}", "user_id": "u", "item": "A"} for n in range(9)]
    assert prepared("\n".join(map(json.dumps, records))).user_ids.find("u") is not None


def test_one_order_id_does_not_leave_a_log_without_targets(prepared):
    rows = "".join(f"u{n // 4},A,2024-01-01,\n" for n in range(40))
    dataset = prepared(f"user,item,date,order_id\n{rows}v,A,2024-01-01,o1\n")
    assert (dataset.split.kind, len(dataset.split.test)) == ("last", 10)


def test_new_items_need_ids(prepared, write):
    table = write("item,color\nA,red\nB,blue\n", "table.csv")
    fields = prepared("user,item\nu,A\nu,B\n", items=table).item_fields
    new = read_new_items(write("item,color\nNULL,red\nC,red\n", "new.csv"), fields)
    assert new.ids.tolist() == ["C"]
    with pytest.raises(InputError, match="no column of ids"):
        read_new_items(write("color,size\nred,S\n", "new.csv"), fields)


def test_a_purchase_needs_no_click(prepared, histories):
    log = log_with("event,clicked", ["purchase,0", "impression,0", "impression,1"])
    assert histories(prepared(log)) == {"u": ["A", "C"]}


@pytest.mark.parametrize(("role", "values"), [("quantity", [-1] * 12 + [40]), ("label", [0, 0])])
def test_a_guess_that_would_drop_most_rows_is_refused(role, values, prepared):
    with pytest.raises(InputError, match=f"--{role}-col none"):
        prepared(log_with(role, values))
    assert prepared(log_with(role, values), **{f"{role}_col": "none"}).event_count == len(values)


def test_only_a_negative_number_is_a_return(prepared, histories):
    log = log_with("units", ["(6 pack)", "-", "-0", "2-", "-0.5", "1-2"])
    assert histories(prepared(log)) == {"u": ["A", "B", "C", "F"]}


def test_a_refunded_order_is_a_return(prepared, histories):
    log = log_with("event", ["Order Refunded", "order_cancelled", "return_visit", "view"])
    assert histories(prepared(log)) == {"u": ["C", "D"]}


@pytest.mark.parametrize(
    ("column", "values", "order"),
    [
        ("step", [1, 2, 1, 2], "ABCD"),
        ("step", [4, 3, 2, 1], "DCBA"),
        ("session,step", ["s,2", "s,3", "t,1", "t,2"], "ABCD"),
        ("session,step", ["t,4", "s,2", "t,3", "s,1"], "DBCA"),
        ("transaction_id,step", [",1", "t,2", ",3", ",4"], "ABCD"),
        ("basket", [19.5, 7.25, 12, 3], "ABCD"),
        ("basket", [1, 0, 1, 0], "ABCD"),
        ("basket", [3, 1, 2, 1], "BDCA"),
        ("invoice", ["yes", "no", "yes", "no"], "ABCD"),
    ],
)
def test_only_a_counter_reorders_events(column, values, order, prepared, histories):
    assert histories(prepared(log_with(column, values))) == {"u": list(order)}


def test_a_basket_that_may_be_a_size_is_refused(prepared, histories):
    log = "user,item,basket\nu,A,9\nu,B,2\nv,A,2\nv,B,30\n"
    with pytest.raises(InputError, match="--time-format ordinal"):
        prepared(log)
    assert histories(prepared(log, time_col="none"))["u"] == ["A", "B"]
    assert histories(prepared(log, time_col="basket", time_format="ordinal"))["u"] == ["B", "A"]


def test_an_order_number_that_comes_round_again_is_another_order(prepared, histories):
    values = [f"{number},2024-0{month}-01" for month, number in enumerate([7, 2, 3, 4, 5, 7], 1)]
    assert histories(prepared(log_with("receipt_no,date", values))) == {"u": list("ABCDEF")}


def test_an_order_may_have_its_time_on_one_line(prepared, histories):
    log = log_with("order_id,date", ["b,2024-02-01", "b,", "a,2024-01-01", "a,"])
    assert histories(prepared(log)) == {"u": list("CDAB")}


def test_each_of_many_placeholder_dates_costs_a_row(prepared, dropped):
    times = [*range(1_700_000_000_000, 1_700_000_000_100), -1, 0, 99991231, 9999999999999]
    log = "user,item,time\n" + "".join(f"u,A,{time}\n" for time in times)
    assert dropped(prepared(log)) == {"missing or unreadable time": 4}


def test_a_few_rows_do_not_make_user_0_nobody(prepared):
    assert prepared("user,item\n0,A\n0,B\n0,C\n1,A\n2,B\n").user_count == 3


def test_anonymous_ids_sort_among_the_others(prepared):
    rows = "".join(f",s{n},A\n" for n in range(12))
    dataset = prepared(f"user,session,item\n\x01a,x,B\nb,y,C\n{rows}")
    assert dataset.user_ids.tolist() == sorted(set(dataset.user_ids.tolist()))
    assert dataset.anonymous.tolist() == [False, *[True] * 12, False]
    assert dataset.items.tolist() == [1, *[0] * 12, 2]


def fields(prepared, write, table, log="user,item\nu,A\nu,B\n", **choices):
    dataset = prepared(log, items=write(table, "table.csv"), **choices)
    return [field.name for field in dataset.item_fields]


def test_figures_counted_from_events_are_told_from_their_lookalikes(prepared, write):
    counted = ["units_sold_30d", "salesLastMonth", "purchase_cnt", "n_buyers", "last_sku", "rating"]
    others = ["sale", "order", "view", "thread_count", "sales_price", "min_order_qty", "sold_by"]
    columns = [*counted, *others]
    table = f"item,{','.join(columns)}\nA{',1' * len(columns)}\nB{',2' * len(columns)}\n"
    assert fields(prepared, write, table) == others
    assert fields(prepared, write, "item,rating\nA,PG-13\nB,R18\n") == ["rating"]


def test_an_item_table_is_not_taken_for_a_log_or_for_properties(prepared, write):
    table = "item,account_id,color\nA,s1,red\nB,s2,blue\nB,s2,blue\n"
    assert fields(prepared, write, table) == ["account_id", "color"]
    table = "item,key,value,genre\nA,C,3,pop\nB,D,4,jazz\n"
    assert fields(prepared, write, table) == ["key", "value", "genre"]


@pytest.mark.parametrize("columns", [("who", "sku", "color"), ("sku", "date", "color", "state")])
def test_a_table_cut_from_the_log_leaks_nothing(columns, prepared, write):
    rows = [
        {"who": f"u{n}", "sku": n % 2, "date": f"2024-01-1{n}", "color": n % 2, "state": n % 3}
        for n in range(8)
    ]

    def text(names):
        return "\n".join([",".join(names), *(",".join(str(r[n]) for n in names) for r in rows)])

    assert fields(prepared, write, text(columns), text(list(rows[0])), user_col="1") == ["color"]


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("trainset", "testset", "given"),
        ("shopTrain", "shopTest", "given"),
        ("orders", "test", "given"),
        ("customer_base", "ab_test", "last"),
    ],
)
def test_the_names_of_a_given_split(first, second, kind, write):
    write("user,item\nu,A\nu,B\nu,C\n", f"logs/{first}.csv")
    assert prepare(write("user,item\nu,D\n", f"logs/{second}.csv").parent).split.kind == kind


def test_lists_that_are_empty_for_the_first_thousand_rows(prepared, histories):
    records = [{"user": "u", "items": []}] * 1100 + [{"user": "u", "items": [{"item_id": "A"}]}]
    assert histories(prepared("\n".join(map(json.dumps, records)))) == {"u": ["A"]}


def test_the_shown_query_replaces_a_column_called_item_id(prepared, histories):
    log = "user,item_id\nu,1 2\nu,3 4 5\n"
    with pytest.raises(InputError) as refusal:
        prepared(log)
    query = re.search('--sql "(.*)"', str(refusal.value))[1]
    assert histories(prepared(log, sql=query)) == {"u": list("12345")}


def test_numbered_categories_are_not_items(prepared):
    with pytest.raises(InputError, match="Pass --item-col"):
        prepared("user,thing,item_category1,item_category2\nu,A,x,y\n")


def test_a_query_keeps_the_spelling_of_ids_that_it_renames(prepared, histories):
    dataset = prepared("who,what\nu,1.1\nu,1.10\n", sql="SELECT who user, what AS item FROM log")
    assert histories(dataset) == {"u": ["1.1", "1.10"]}


def test_a_query_may_leave_nothing_of_a_later_file(prepared, write):
    dataset = prepared(log_with("state", ["paid"]), sql="FROM log WHERE state = 'paid'")
    assert read_like(dataset, write(log_with("state", ["void"]), "new.csv")).items == []


@pytest.mark.parametrize(
    ("text", "left"),
    [("A,B\n", ["Mug, big"]), ("A\nMug, big\n", ["B"]), ("Title\nSKU\nMug, big\n", ["A", "B"])],
)
def test_a_file_of_ids_to_drop(text, left, prepared, write):
    log = 'user,item\nu,A\nu,B\nu,"Mug, big"\n'
    assert prepared(log, drop_items=write(text, "drop.txt")).item_ids.tolist() == left
    with pytest.raises(InputError, match="several columns"):
        prepared(log, drop_items=write("A,postage\nB,fee\n", "drop.txt"))
