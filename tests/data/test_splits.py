import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_cli.data import repeats, splits
from seqrec_cli.data.ragged import offsets_of
from seqrec_cli.errors import InputError

TIMELINES = st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=9).map(sorted), min_size=1)


def flat(timelines):
    return offsets_of(np.array([len(times) for times in timelines])), np.concatenate(timelines)


def triples(targets):
    return list(zip(targets.users, targets.history_ends, targets.events, strict=True))


def targets_where(timelines, is_wanted):
    """By brute force: each wanted event, with the position where its time first appears."""
    offsets, _ = flat(timelines)
    return [
        (user, offsets[user] + times.index(time), offsets[user] + place)
        for user, times in enumerate(timelines)
        for place, time in enumerate(times)
        if is_wanted(sorted(set(times)), time)
    ]


@given(TIMELINES)
def test_basket_split_holds_out_the_last_two_groups(timelines):
    offsets, times = flat(timelines)
    split = splits.split_basket(offsets, times)
    for targets, place in ((split.valid, -2), (split.test, -1)):
        assert triples(targets) == targets_where(
            timelines, lambda groups, time, place=place: len(groups) > 2 and time == groups[place]
        )
    assert (split.train_ends - offsets[:-1]).sum() + len(split.valid) + len(split.test) == len(
        times
    )


@given(TIMELINES)
def test_time_split_scores_each_later_event_from_strictly_earlier_ones(timelines):
    timelines = [*timelines, [0, 6]]
    offsets, times = flat(timelines)
    split = splits.split_time(offsets, times, 3, 5)
    for name, period in (("valid", (3, 4)), ("test", (5, 6))):
        targets = getattr(split, name)
        assert triples(targets) == targets_where(
            timelines, lambda groups, time, period=period: time in period and time > groups[0]
        )
        skipped = split.details[f"{name}_skipped_no_history"]
        assert len(targets) + skipped == np.isin(times, period).sum()
    trained = [sum(time < 3 for time in line) for line in timelines]
    assert (split.train_ends - offsets[:-1]).tolist() == trained


def test_default_cuts_are_at_80_and_90_percent():
    split = splits.split_time(np.array([0, 20]), np.arange(20))
    assert (split.valid.events.tolist(), split.test.events.tolist()) == ([16, 17], [18, 19])
    with pytest.raises(InputError, match="--valid-from"):
        splits.split_time(np.array([0, 20]), np.zeros(20, np.int64))


def test_repeat_share_counts_training_events_in_blocks(monkeypatch):
    monkeypatch.setattr(splits, "_BLOCK", 2)
    offsets, items = np.array([0, 5, 6, 11]), np.array([1, 1, 2, 2, 2, 1, 3, 3, 3, 3, 3])
    assert repeats.repeat_share(offsets, items, np.array([3, 6, 10])) == 4 / 8


def test_order_logs_default_to_baskets(prepared):
    orders = "user,item,time\nu,A,1\nu,B,2\nu,C,3\nu,D,3\n"
    assert prepared(orders).split.kind == "basket"
    assert prepared(orders, split="last").split.kind == "last"
    assert prepared(orders + "v,A,1\nv,B,2\n").split.kind == "last"


def test_equal_times_split_in_file_order_where_baskets_would_hold_nothing_out(prepared):
    dataset = prepared("user,item,time\nu,A,1\nu,Z,2\nu,B,2\n")
    held_out = [*dataset.split.valid.events, *dataset.split.test.events]
    assert [dataset.item_ids[item] for item in dataset.items[held_out]] == ["Z", "B"]


def test_cut_dates_imply_a_time_split(prepared):
    log = "user,item,date\n" + "".join(f"u,{day},2024-01-0{day}\n" for day in range(1, 7))
    split = prepared(log, valid_from="2024-01-03", test_from="2024-01-06").split
    assert (split.kind, split.train_ends.tolist(), len(split.valid)) == ("time", [2], 3)
    with pytest.raises(InputError, match="needs times"):
        prepared("user,item\nu,A\n", split="time")


def test_swapping_test_targets_changes_no_statistic(prepared, write):
    items = write("item,price\nA,1\nB,5\nC,9\nD,20\n", "items.csv")

    def statistics(last_of_u, last_of_v):
        log = f"user,item\nu,A\nu,B\nu,{last_of_u}\nv,C\nv,D\nv,{last_of_v}\n"
        dataset = prepared(log, items=items)
        return dataset.repeats, dataset.summary, dataset.item_fields[0].bin_edges

    assert statistics("A", "C") == statistics("C", "A")


def test_repeat_policy(prepared):
    log = "user,item\nu,A\nu,A\nu,B\nu,C\n"
    assert prepared(log).repeats == "allow"
    assert prepared(log, repeats="exclude").repeats == "exclude"


def crowd(users=100):
    rows = (
        f"u{user},{item},{100 * user + n}\n"
        for user in range(users)
        for n, item in enumerate("ABCDEF")
    )
    return "user,item,time\n" + "".join(rows)


@pytest.mark.parametrize("rows", [30, 600])
def test_one_user_does_not_switch_repeats_on(rows, prepared):
    assert prepared(crowd() + "".join(f"bot,A,{n}\n" for n in range(rows))).repeats == "exclude"


def test_one_user_does_not_switch_repeats_off(prepared):
    repeaters = "".join(f"u{user},A,0\n" for user in range(10))
    crawler = "".join(f"bot,x{n},{n}\n" for n in range(5000))
    assert prepared(crowd() + repeaters + crawler).repeats == "allow"


def test_one_user_does_not_move_the_default_cuts(prepared, notes):
    cuts = [
        prepared(crowd() + extra, split="time").split.details
        for extra in ("", "bot,A,99999\n" * 600)
    ]
    assert [each["test_from"] for each in cuts] == [cuts[0]["test_from"]] * 2
    assert "'bot' has 50% of all events" in notes.text


def test_one_user_does_not_make_a_basket_split(prepared):
    one_day = "".join(f"u{user},{item},1\n" for user in range(20) for item in "ABC")
    assert prepared(f"user,item,time\n{one_day}bot,A,1\nbot,B,2\nbot,C,3\n").split.kind == "last"
