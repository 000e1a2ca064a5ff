"""A batch of requests with different constraints, ids as frames hold them, and forked workers."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_cli import InputError, Recommender, Request, train
from tests.logs import dataset_of

IDS = st.lists(st.integers(1, 480).map(str), max_size=6)
LIMITS = {
    "k": st.sampled_from([1, 10, 60]),
    "exclude": IDS | st.just([str(item) for item in range(1, 200)]),
    "only": st.none() | st.just([str(item) for item in range(100, 480)]),
    "where": st.sampled_from([None, {"brand": "Elm"}, [("brand", ["Elm", "Birch"])]]),
    "repeats": st.sampled_from([None, "allow", "exclude"]),
}
REQUESTS = st.builds(Request, st.integers(1, 2000), **LIMITS) | st.builds(
    Request, history=IDS, **LIMITS
)


@given(st.lists(REQUESTS, max_size=7))
def test_a_batch_of_different_requests_equals_its_singles(shop, requests):
    for request, together in zip(requests, shop.answer(requests), strict=True):
        narrowed = shop.among(only=request.only, exclude=request.exclude, where=request.where)
        alone = narrowed.recommend(
            request.user, request.k, history=request.history, repeats=request.repeats
        )
        assert (together.user, together.is_popular) == (alone.user, alone.is_popular)
        scores = [[each.score for each in result] for result in (together, alone)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-3)
        assert together.ids[:5] == alone.ids[:5] and not {*together.ids} & {*request.exclude}


def test_a_batch_may_mix_stored_users_with_fresh_events(shop, write):
    fresh = shop.with_events(write("user,item,time\nann,49,2025-03-01\n7,57,2025-03-01"))
    users = ["42", "ann", "7", "8"]
    together = fresh.answer(Request(user, k=3) for user in users)
    assert [each.ids for each in together] == [fresh.recommend(user, 3).ids for user in users]


@pytest.mark.parametrize("spell", [int, float, np.int64, np.float32, np.array, "{}.0".format])
def test_a_frames_own_ids_are_understood(shop, spell):
    assert shop.recommend(spell(42)) == shop.recommend("42")
    assert shop.similar(spell(49)) == shop.similar("49")
    expected = shop.recommend(history=["49", "57"], exclude="65")
    assert shop.recommend(history=np.array([spell(49), spell(57)]), exclude=spell(65)) == expected


def test_an_exact_spelling_wins_over_its_float_twin():
    dataset = dataset_of({"7": ["1", "1.0"], "7.0": ["2.0"], "8.0": ["3"]}, repeats="exclude")
    recommender = Recommender.load(train("pop", dataset))
    assert [recommender.recommend(user).user for user in ("7", "7.0", 8)] == ["7", "7.0", "8.0"]
    assert recommender.recommend(history=["1.0", 2]).ids == ["1", "3"]
    with pytest.raises(InputError, match="Unknown user"):
        recommender.recommend("08")


def test_anonymous_histories_get_no_list():
    dataset = dataset_of({"a": "AB", "b": "BC", "c": "CD"})
    recommender = Recommender.load(
        train("pop", replace(dataset, anonymous=np.array([1, 0, 1], bool)))
    )
    assert [each.user for each in recommender.recommend_all()] == ["b"]
    with pytest.raises(InputError, match="such as 'b'"):
        recommender.recommend("a")


FORKING = """
import os, signal, sys, torch
from seqrec_cli import Recommender
torch.set_num_threads(2)
recommender = Recommender.load(sys.argv[1])
lists = lambda: [each.ids for each in recommender.recommend_all(3)]
expected = lists()
if not os.fork():
    signal.alarm(60)
    os._exit(int(lists() != expected))
assert os.wait()[1] == 0 and lists() == expected
"""


def test_a_recommender_that_was_used_before_a_fork_serves_in_the_child(shop, home):
    environment = {"SEQREC_HOME": str(home.root), "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", FORKING, shop.run.name]
    subprocess.run(command, env=os.environ | environment, check=True)
