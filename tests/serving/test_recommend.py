import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from seqrec_cli import InputError, Recommender, evaluate, train
from seqrec_cli.models import BUILT_IN
from tests.logs import dataset_of, quick_run, walks


def history_of(dataset, user, end=None):
    events = slice(dataset.offsets[user], end or dataset.offsets[user + 1])
    return [dataset.item_ids[item] for item in dataset.items[events]]


def test_held_out_events_count_as_history():
    cycle = "ABCDE" * 3
    histories = {user: cycle[user % 5 :][:8] for user in range(200)} | {"ann": "ABCD"}
    run = quick_run(
        dataset_of(histories), {"epochs": 5, "ranker": "off", "dropout": 0.1, "learning_rate": 0.03}
    )
    recommender = Recommender.load(run, repeats="allow")
    assert recommender.recommend("ann", 1).ids == ["E"]
    assert recommender.recommend(history=["A", "B"], k=1).ids == ["C"]


@pytest.mark.parametrize("stage", ["model", "ranker"])
def test_a_target_has_its_evaluated_rank(walker, stage):
    dataset = walker.run.dataset
    outcome = evaluate(walker.run, ks=[dataset.item_count], stage=stage)
    assert outcome.protocol["ranker"] == (stage == "ranker")
    recommender = Recommender.load(walker.run, stage=stage)
    targets = outcome.targets
    for row in range(40):
        history = history_of(dataset, targets.users[row], targets.history_ends[row])
        listed = recommender.recommend(history=history, k=1000).ids
        target = dataset.item_ids[dataset.items[targets.events[row]]]
        if outcome.ranks[row] > dataset.item_count:
            assert target in history and target not in listed
        else:
            assert listed.index(target) + 1 == outcome.ranks[row]


def test_a_user_alone_in_a_batch_and_as_a_visitor_gets_one_list(walker):
    together = list(walker.recommend_all(5))
    assert [each.user for each in together] == walker.run.dataset.user_ids.tolist()
    for user in (0, 17, 299):
        alone = walker.recommend(together[user].user, 5)
        visiting = walker.recommend(history=history_of(walker.run.dataset, user), k=5)
        assert alone.ids == together[user].ids
        assert alone.items == visiting.items
        scores = [[each.score for each in result] for result in (alone, together[user])]
        assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_scores_never_rise_and_k_may_pass_the_catalogue(served, walker):
    outcome = served(walker, "--history", "3,4,5", "-k", 10**12, "--json")
    items = outcome.json["items"]
    seen = {"3", "4", "5"} if walker.filters.repeats == "exclude" else set()
    assert sorted(each["item"] for each in items) == sorted({*walker.item_ids} - seen)
    scores = [each["score"] for each in items]
    assert scores == sorted(scores, reverse=True)
    assert f"Only {len(items)} of" in outcome.err


def test_five_items_less_two_are_three_and_ties_go_by_id():
    dataset = dataset_of({"ann": "AB", "bob": "ED", "cy": "C"})
    recommender = Recommender.load(train("pop", dataset))
    assert recommender.recommend("ann").ids == ["C", "D", "E"]
    assert Recommender.load(repeats="allow").recommend("ann").ids == [*"ABCDE"]


def test_an_item_from_before_the_window_is_still_excluded(shop):
    history = [str(item) for item in range(1, 471)]
    assert {*shop.recommend(history=history, k=20).ids} == {str(n) for n in range(471, 481)}


def test_ids_are_text(served, odd):
    result = served(odd, "--user", "07", "--json").json
    assert result["user"] == "07"
    assert [each["item"] for each in result["items"]][:5] == ["0", "007", "NA", "1e3", "a,b"]
    assert served(odd, "--user", "7").code == 2
    for typed, seen in [("a,b", {"a,b"}), ('0, "a,b" ,007', {"0", "a,b", "007"})]:
        listed = served(odd, "--history", typed, "--json").json["items"]
        assert {*odd.item_ids} - {each["item"] for each in listed} == seen


def test_the_table_shows_names_as_text_and_the_run_is_named(served, odd):
    outcome = served(odd, "--user", "07")
    assert "[bold]pizza[/bold]" in outcome.out and "\x1b" not in outcome.out
    assert odd.run.name in outcome.err


def test_an_unknown_item_is_named_and_skipped(served, shop):
    outcome = served(shop, "--history", "49,049,57", "--json")
    assert "'049'" in outcome.err and outcome.json["skipped"] == ["049"]
    assert outcome.json["items"] == served(shop, "--history", "49,57", "--json").json["items"]


@pytest.mark.parametrize("history", ["", "nothing,known"])
def test_an_empty_history_gets_popular_items(served, shop, history):
    outcome = served(shop, "--history", history, "-k", 3, "--json")
    counts = sorted(shop.run.dataset.training_counts, reverse=True)[:3]
    assert [round(math.expm1(each["score"])) for each in outcome.json["items"]] == counts
    assert outcome.json["popular"] and "most popular" in outcome.err


def test_a_model_of_user_vectors_refuses_a_visitor(served, personal):
    assert len(personal.recommend("3")) == 10
    outcome = served(personal, "--history", "3,4")
    assert outcome.code == 2 and "seqrec train flsie" in outcome.err and not outcome.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "exactly one of"),
        (["--user", "1", "--all"], "exactly one of"),
        (["--user", "nobody"], "Unknown user 'nobody'"),
        (["--user", "\udcff"], "Unknown user"),
        (["--similar", "nothing"], "Unknown item 'nothing'"),
        (["--user", "1", "--gpu", "99"], "--gpu 99"),
        (["--all", "--explain"], "--explain prints one list"),
    ],
)
def test_bad_usage_gets_one_message(served, shop, arguments, cause):
    outcome = served(shop, *arguments)
    assert outcome.code == 2 and cause in outcome.err and not outcome.out


def test_bad_calls_are_refused(shop):
    for call in (
        lambda: shop.recommend(),
        lambda: shop.recommend("1", history=["2"]),
        lambda: shop.recommend("1", 0),
        lambda: shop.recommend_all(0),
        lambda: Recommender.load(shop.run, stage="first"),
    ):
        with pytest.raises(InputError):
            call()


def test_an_unfinished_run_says_so(seqrec):
    run = quick_run(dataset_of(dict.fromkeys(range(9), "ABCDE")), {"ranker": "off"})
    replace(run, record=replace(run.record, finished=False)).save()
    outcome = seqrec("recommend", "--history", "A")
    assert outcome.code == 0 and "unfinished" in outcome.err


def test_similar_items_are_nearest_by_cosine(served, shop, personal, odd):
    unscaled = train("bpr", personal.run.dataset, settings={"epochs": 1, "cosine": False})
    for recommender in (shop, Recommender.load(unscaled)):
        vectors, ids = recommender.item_vectors(), recommender.item_ids
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = vectors @ vectors[ids.index("49")]
        nearest = np.argsort(-cosines)[1:6]
        result = recommender.similar("49", 5)
        assert result.ids == [ids[item] for item in nearest]
        assert [each.score for each in result] == pytest.approx(cosines[nearest], abs=1e-5)
    result = served(shop, "--similar", "49", "--where", "brand=Elm", "--json").json
    assert result["similar_to"] == "49"
    assert [each["name"][:3] for each in result["items"]] == ["Elm"] * 10
    assert "no item vectors" in served(odd, "--similar", "7").err


def test_vectors_give_the_models_own_list(shop):
    alone = Recommender.load(shop.run, repeats="allow", stage="model")
    query = shop.query_vector("42")
    best = np.argsort(-(shop.item_vectors() @ query))[:10]
    assert [shop.item_ids[item] for item in best] == alone.recommend("42").ids
    everyone = {
        u: v for users, block in shop.query_vectors() for u, v in zip(users, block, strict=True)
    }
    assert len(everyone) == 2000 and everyone["42"] == pytest.approx(query, abs=1e-4)


def test_threads_share_a_recommender_from_its_first_call(shop):
    def serve(recommender, user):
        filtered = recommender.among(exclude=[user]) if user % 2 else recommender
        return filtered.recommend(user), filtered.similar(user), filtered.recommend(history=[])

    fresh, users = Recommender.load(shop.run), range(1, 61)
    with ThreadPoolExecutor(6) as pool:
        at_once = list(pool.map(lambda user: serve(fresh, user), users))
    assert at_once == [serve(shop, user) for user in users]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_serves_and_explains(name):
    dataset = dataset_of(walks(users=12, items=20), timed=True, attributes=True)
    recommender = Recommender.load(train(name, dataset, settings={"epochs": 1}), repeats="exclude")
    history = history_of(dataset, dataset.user_ids.find("3"))
    result = recommender.explain("3", k=99).recommendations
    assert sorted(result.ids) == sorted({*recommender.item_ids} - {*history})
    if recommender.scorer.model.needs_user_id:
        with pytest.raises(InputError, match="embedding for each user"):
            recommender.recommend(history=history)
    else:
        assert recommender.recommend(history=history, k=99).ids == result.ids
