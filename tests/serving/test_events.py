from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from seqrec_cli import InputError, Recommender, prepare, train
from tests.logs import dataset_of


def history(recommender, user):
    histories = recommender.audience.find(user)[1]
    return "".join(recommender.item_ids[item] for item in histories.items(histories.whole()))


def column(recommender, user, name):
    histories = recommender.audience.find(user)[1]
    return getattr(histories.log, name)[histories.whole().positions].tolist()


def events(rows, *more_columns):
    """From "ann A 3, bob B 4", where a number is a day of January 1970."""
    cells = [row.split() for row in rows.split(",")]
    for row in cells:
        row[2:3] = [f"1970-01-{int(day):02}" for day in row[2:3]]
    names = ["user_id", "item_id", "timestamp", *more_columns]
    return pa.table(dict(zip(names, zip(*cells, strict=True), strict=False)))


def counting(timed):
    """Ann has A, B, C on days 1 to 3."""
    return Recommender.load(train("pop", dataset_of({"ann": "ABC", "bob": "DEF"}, timed)))


def test_held_events_count_once_and_others_fall_in_place():
    before = counting(timed=True)
    after = before.with_events(events("ann A 9, ann B 2, ann D 2, ann C 3, ann A 9, cy F 1"))
    assert [history(after, user) for user in ("ann", "bob", "cy")] == ["ABDCAA", "DEF", "F"]
    assert history(before, "ann") == "ABC"
    again = after.with_events(events("ann A 9, cy E 2, bob A 8"))
    assert [history(again, user) for user in ("ann", "bob", "cy")] == ["ABDCAA", "DEFA", "FE"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [("ABCD", "ABCD"), ("BCE", "ABCE"), ("ABC", "ABC"), ("AD", "ABCAD"), ("DC", "ABCDC")],
)
@pytest.mark.parametrize("timed", [False, True])
def test_with_no_times_the_overlap_counts_once(given, expected, timed):
    rows = ",".join(f"ann {item}" for item in given)
    assert history(counting(timed).with_events(events(rows)), "ann") == expected


def test_everyone_is_listed_once_and_unknown_items_are_named(seqrec, write):
    counting(timed=False)
    path = write("user_id,item_id\nann,D\ncy,A\ncy,Q\ndi,Q\n")
    outcome = seqrec("recommend", "--all", "--events", path)
    lists = {}
    for user, _, item, _ in (line.split(",") for line in outcome.out.splitlines()[1:]):
        lists[user] = "".join(sorted(lists.get(user, "") + item))
    assert lists == {"ann": "EF", "bob": "ABC", "cy": "BCDEF", "di": "ABCDEF"}
    assert "2 events of unknown items: 'Q'" in outcome.err
    assert seqrec("recommend", "--user", "di", "--events", path, "--json").json["popular"]


def test_events_give_the_list_of_a_log_that_held_them(shop):
    dataset = shop.run.dataset
    user = dataset.user_ids.find("42")
    own = slice(*dataset.offsets[user : user + 2])
    table = {
        "item_id": [dataset.item_ids[item] for item in dataset.items[own]],
        "timestamp": pa.array(dataset.times[own], pa.timestamp("us")),
    }
    for name in ("42", "twin"):
        log = pa.table({"user_id": [name] * len(table["item_id"]), **table})
        assert shop.with_events(log).recommend(name).items == shop.recommend("42").items


def test_the_datasets_columns_and_kinds_carry_over(write):
    log = "who,what,day,action\nann,A,2024-01-01,view\nann,B,2024-01-02,buy\n"
    dataset = prepare(write(log), user_col="who", item_col="what", time_col="day")
    later = log + "ann,A,2024-01-01,Buy\nann,B,2024-01-03,return\n"
    after = Recommender.load(train("pop", dataset)).with_events(write(later))
    assert history(after, "ann") == "AAB"
    assert [dataset.kind_names[kind] for kind in column(after, "ann", "kinds")] == [
        "view",
        "buy",
        "buy",
    ]
    usual_names = write("user_id,item_id,timestamp\nann,B,2023-01-01\n")
    assert history(after.with_events(usual_names), "ann") == "BAAB"


def test_new_events_are_one_session():
    dataset = dataset_of({"ann": "ABC", "bob": "DE"})
    dataset = replace(dataset, session_ages=np.array([0, 0, 1, 0, 1], np.int32))
    after = Recommender.load(train("pop", dataset)).with_events(events("ann D, ann E, cy A"))
    assert column(after, "ann", "session_ages") == [0, 0, 1, 0, 1]
    assert column(after, "cy", "session_ages") == [0]


def test_a_model_of_user_vectors_refuses_new_users_only(personal):
    best = personal.recommend("3").ids[0]
    after = personal.with_events(events(f"3 {best}, cy 5"))
    assert len(after.recommend("3")) == 10
    for call in (lambda: after.recommend("cy"), after.recommend_all):
        with pytest.raises(InputError, match="'cy'"):
            call()


def test_a_day_of_returns_alone_changes_no_list(shop, write):
    returns = write("user_id,item_id,timestamp,quantity\n42,49,2025-03-01,-1\n")
    assert shop.with_events(returns).recommend("42") == shop.recommend("42")
