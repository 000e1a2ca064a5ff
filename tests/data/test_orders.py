"""Order ids, ordinals, returns and labels."""

import pytest

from seqrec_cli.errors import InputError
from seqrec_cli.training.batches import training_examples


def test_no_target_is_scored_from_its_own_order(prepared, held_out):
    singles = "".join(
        f"u{n},{n}{day},{day},2024-01-0{day}\n" for n in range(5) for day in (1, 2, 3)
    )
    log = f"""user,order_id,item,date\n{singles}al,a,A,2024-01-01\nal,b,B,2024-01-02
        al,c,C,2024-01-03 10:00\nal,d,D,2024-01-03 10:01\nal,c,E,2024-01-03 10:02\n"""
    assert held_out(prepared(log))[:2] == [("al", "ABD", "C"), ("al", "ABD", "E")]


def test_an_order_that_spans_a_time_cut_does_not_train(prepared, held_out):
    log = "user,order_id,item,date\nu,a,A,2024-01-01\nu,b,B,2024-01-02\n"
    log += "u,b,C,2024-01-04\nu,c,D,2024-01-06\n"
    dataset = prepared(log, valid_from="2024-01-03", test_from="2024-01-05")
    assert held_out(dataset, "valid") == [("u", "A", "B"), ("u", "A", "C")]


def test_orders_group_a_log_with_no_times(prepared, held_out, workspace):
    log = "user,order_id,item\nu,9,A\nu,5,B\nu,7,D\nu,5,C\nu,2,E\nu,7,F\nu,2,G\n"
    prepared(log)
    dataset = workspace.load_dataset()
    assert held_out(dataset) == [("u", "ABCDF", "E"), ("u", "ABCDF", "G")]
    assert training_examples(dataset, "").history_ends.tolist() == [1, 1]


def test_a_placeholder_is_no_order(prepared):
    rows = "".join(f"u,{order},i,{1_700_000_000 + n}\n" for n, order in enumerate(["0", "NA"] * 30))
    assert len(set(prepared("user,order_id,item,time\n" + rows).times.tolist())) == 60


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("order_number", {}),
        ("order_number", {"time_col": "order_number"}),
        ("trip", {"time_col": "trip", "time_format": "ordinal"}),
    ],
)
def test_an_ordinal_orders_and_groups_and_is_no_time(name, choices, prepared, held_out):
    dataset = prepared(f"user,{name},item\nu,10,C\nu,2,B\nu,10,D\nu,1,A\n", **choices)
    assert held_out(dataset) == [("u", "AB", "C"), ("u", "AB", "D")]
    assert dataset.times is None


def test_small_numbers_are_not_shown_as_dates(prepared):
    times = prepared("user,item,time\nu,A,1\nu,B,2500\n").summary["times"]
    assert (times["first"], times["last"]) == ("1", "2,500")


def test_a_position_orders_the_events_of_a_session(prepared, histories):
    log = """user_id,session_id,item_id,timeframe,eventdate
        u,1,C,900,2024-02-01\nu,2,D,50,2024-02-01\nu,1,B,10,2024-02-01\nu,3,A,999,2024-01-31\n"""
    assert histories(prepared(log)) == {"u": ["A", "B", "C", "D"]}


def test_a_timestamp_comes_before_its_date(prepared, histories):
    log = "user,item,event_date,event_time\nu,B,20240101,1704100000\nu,A,20240101,1704090000\n"
    assert histories(prepared(log)) == {"u": ["A", "B"]}


@pytest.mark.parametrize("amount", ["-1", "-1.5", '"-1,5"', "(2)", "2-", "\N{MINUS SIGN}3"])
def test_returns_are_dropped_and_counted(amount, prepared, dropped):
    log = f"user,item,Qty\nu,A,1\nu,B,{amount}\nu,C,\nu,D,-\n"
    assert dropped(prepared(log)) == {"a return": 1}
    assert dropped(prepared(log, quantity_col="none")) == {}


def test_a_refund_is_a_return(prepared, dropped):
    assert dropped(prepared("user,item,event\nu,A,purchase\nu,A,Refund\n")) == {"a return": 1}


def test_rows_labelled_0_are_no_events(prepared, dropped):
    assert dropped(prepared("user,item,label\nu,A,0\nu,B,1\nu,C,0.0\n")) == {"not clicked": 2}
    assert dropped(prepared("user,item,label\nu,A,0\nu,B,4AD\n")) == {}


def test_a_column_whose_rows_lie_months_apart_is_not_taken_for_orders(prepared):
    log = "user,order_no,item,date\n" + "".join(f"u,1,A,2024-0{n}-01\n" for n in (1, 4, 8))
    with pytest.raises(InputError, match="--order-col none"):
        prepared(log)
    assert prepared(log, order_col="none").split.kind == "last"
