import pytest

from seqrec_cli import Recommender

HISTORY = ["436", "444", "3", "52", "60", "68", "200"]


def scores_of(recommender, history):
    return {each.item: each.score for each in recommender.recommend(history=history, k=480)}


def test_terms_and_ranks_are_those_of_the_stages(shop):
    explanation = shop.explain(history=HISTORY, k=50)
    assert explanation.recommendations == shop.recommend(history=HISTORY, k=50)
    alone = scores_of(Recommender.load(shop.run, stage="model"), HISTORY)
    first = scores_of(Recommender.load(shop.run, stage="transitions"), HISTORY)
    for item, reason in zip(explanation.recommendations.ids, explanation.reasons, strict=True):
        assert reason.model_score == pytest.approx(alone[item], abs=1e-4)
        assert reason.model_score + reason.transition_term == pytest.approx(first[item], abs=1e-4)
        assert sum(reason.features.values()) == pytest.approx(reason.model_score, abs=1e-3)
        assert reason.first_stage_rank == [*first].index(item) + 1
        assert bool(reason.ranker) == (reason.first_stage_rank <= 40)


def test_an_events_effect_is_the_score_lost_without_it(shop):
    first_stage = Recommender.load(shop.run, stage="transitions")
    explanation = shop.explain(history=HISTORY, k=1)
    best, events = explanation.recommendations.ids[0], explanation.reasons[0].events
    assert len(events) == len(HISTORY)
    for event in events:
        assert HISTORY[-1 - event.steps_back] == event.item
        without = scores_of(first_stage, [item for item in HISTORY if item != event.item])
        lost = scores_of(first_stage, HISTORY)[best] - without[best]
        assert event.effect == pytest.approx(lost, abs=1e-3)


def test_attention_is_the_models_own(shop):
    attention = shop.explain("42").attention
    reading = shop.scorer.model.read(shop.audience.find("42")[1])
    assert [each.weights["long_term"] for each in attention] == reading.long_weights.flip(
        0
    ).tolist()
    guidance = [each.weights["guidance"] for each in attention[:5]]
    assert guidance == reading.guidance.flip(0).tolist()
    newest = shop.explain(history=HISTORY[:2]).attention[0]
    assert newest.item == "444" and {"id", "brand=Elm", "category=Pets"} < newest.features.keys()
    assert sum(newest.features.values()) == pytest.approx(1)


def test_the_ranker_credits_the_planted_brand(shop):
    explanation = shop.explain(history=["52", "60", "68"], k=1)
    assert explanation.recommendations.items[0].name.startswith("Elm")
    assert explanation.reasons[0].ranker["same brand"] > 0


def test_too_long_a_list_is_refused(served, shop, monkeypatch):
    monkeypatch.setattr("seqrec_cli.serving.explain.MOST_ITEMS", 9)
    outcome = served(shop, "--user", "42", "--explain")
    assert outcome.code == 2 and "Lower k" in outcome.err


def test_a_model_without_attention_says_so(served, personal):
    assert "no attention weights" in served(personal, "--user", "3", "--explain").out
    result = served(personal, "--user", "3", "--explain", "--json").json
    why = result["items"][0]["why"]
    assert result["attention"] is None and why["features"] == why["ranker"] == {}
    assert [each["effect"] for each in why["events"]] == pytest.approx([0] * 8, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--user", "42"], "before the re-ranker"),
        (["--history", "52"], "category=Coffee"),
        (["--history", ""], "popular, with"),
        (["--history", "52", "--only", "52", "--repeats", "exclude"], "Attention"),
    ],
)
def test_it_is_printed(served, shop, arguments, shown):
    outcome = served(shop, *arguments, "--explain")
    assert outcome.code == 0 and shown in outcome.out
