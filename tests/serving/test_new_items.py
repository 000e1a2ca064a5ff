import numpy as np
import pytest

from seqrec_cli import InputError

TABLE = """item_id,name,brand,category,price
new coffee,Elm moka pot,Elm,Coffee,30
new pet,Elm kennel,Elm,Pets,
blank,Unheard of,Nobody,,
49,Changed,Elm,Pets,1
"""
ELM_COFFEE, ELM_PETS = ["52", "60", "68"], ["436", "444", "452"]


@pytest.fixture
def longer(shop, write):
    return shop.with_new_items(write(TABLE))


def test_a_new_item_is_recommended_to_those_whom_it_fits(longer):
    for history, fitting, other in [
        (ELM_COFFEE, "new coffee", "new pet"),
        (ELM_PETS, "new pet", "new coffee"),
    ]:
        listed = longer.recommend(history=history).ids
        assert fitting in listed and other not in listed


def test_trained_items_stay_as_they_were(shop, longer):
    assert longer.item_ids == [*shop.item_ids, "new coffee", "new pet"]
    assert np.array_equal(longer.item_vectors()[:-2], shop.item_vectors())
    assert np.array_equal(longer.query_vector("42"), shop.query_vector("42"))
    assert longer.among(only=["49"]).recommend("1").items[0].name == "Alder espresso maker"


def test_a_new_vector_is_the_mean_of_its_attributes(shop, longer):
    brand, category, _ = shop.scorer.model.fields.values()
    total = sum(
        field.values.weight[field.values.keys.find(value)].numpy()
        for field, value in [(brand, "Elm"), (category, "Pets")]
    )
    assert longer.item_vectors()[-1] == pytest.approx(total / np.linalg.norm(total), abs=1e-5)


def test_a_new_item_in_a_history_leads_to_its_kind(longer):
    def best_pet(history):
        scores = longer.item_vectors() @ longer.query_vector(history=history)
        return max(scores[longer.item_ids.index(item)] for item in ELM_PETS)

    assert best_pet(["new pet"]) > best_pet(["new coffee"]) + 1


def test_new_items_are_history_filters_and_neighbours(served, shop, write):
    table = write(TABLE)
    events = write("user_id,item_id,timestamp\ncy,new pet,2025-01-01\n", "events.csv")
    outcome = served(shop, "--new-items", table, "--events", events, "--user", "cy", "--json")
    assert "'blank'" in outcome.err and "Added 2 new items" in outcome.err
    assert "popular" not in outcome.json and len(outcome.json["items"]) == 10
    where = ["--where", "brand=Elm", "--where", "category=Coffee"]
    found = served(shop, "--new-items", table, "--similar", "52", *where, "--json").json["items"]
    assert len(found) == 6 and "Elm moka pot" in [each["name"] for each in found]


def test_items_can_be_added_twice(longer, write):
    longest = longer.with_new_items(write("item_id,category\nnew pet,Photo\nlens,Photo\n"))
    assert longest.item_ids[-3:] == ["new coffee", "new pet", "lens"]
    assert "lens" in longest.recommend("42", 500).ids


def test_what_cannot_take_new_items_says_why(shop, personal, odd, write):
    for recommender, cause in [
        (personal, "by their ids"),
        (odd, "--items FILE"),
        (shop.among(exclude="1"), "among"),
    ]:
        with pytest.raises(InputError, match=cause):
            recommender.with_new_items(write(TABLE))
