import pytest

from seqrec_cli import Recommender


def listed(outcome):
    return [each["item"] for each in outcome.json["items"]]


def test_k_items_still_come_back(served, shop):
    best = shop.recommend("42", 100).ids
    rest = listed(served(shop, "--user", "42", "--exclude", ",".join(best), "--json"))
    assert len(rest) == 10 and not {*rest} & {*best}
    last = shop.recommend("42", 480).ids[-12:]
    kept = listed(served(shop, "--user", "42", "--only", ",".join(last), "--json"))
    assert len(kept) == 10 and {*kept} < {*last}


def test_a_filter_keeps_the_first_stages_order(shop):
    first_stage = Recommender.load(shop.run, stage="transitions")
    expected = [each for each in first_stage.recommend("42", 480) if each.name.startswith("Elm")]
    assert first_stage.among(where={"brand": "Elm"}).recommend("42").items == expected[:10]


def test_filters_hold_for_a_users_own_recent_items(walker):
    result = walker.among(exclude=["4", "6"]).recommend(history=["3", "4", "5"], k=100)
    assert len(result) >= 56 and not {"4", "6"} & {*result.ids}


def test_values_of_one_field_are_either_and_fields_are_both(served, shop):
    where = ["--where", "Brand = Elm|Birch|rowan", "--where", "category=Pets"]
    outcome = served(shop, "--history", "1", "-k", 99, *where, "--json")
    names = [each["name"].split(" ", 1) for each in outcome.json["items"]]
    assert len(names) == 3 * 6 and {brand for brand, _ in names} == {"Elm", "Birch", "Rowan"}
    assert "dog bowl" in {product for _, product in names}


def test_a_field_of_several_values_and_chained_filters(walker):
    chained = walker.among(where={"tags": "1"}).among(where={"shelf": ["0", "1"]}, exclude="11")
    assert {*chained.recommend(history=[]).ids} == {"2", "5", "8", "14", "17"}
    assert walker.filters.allowed is None


def test_every_where_must_hold_even_on_one_field(served, walker):
    where = ["--where", "tags=0", "--where", "tags=1"]
    both = listed(served(walker, "--history", "", "-k", 99, *where, "--json"))
    assert sorted(map(int, both)) == [*range(2, 60, 3)]


@pytest.mark.parametrize(
    "filters",
    [
        ["--only", ""],
        ["--only", "nope,nor this"],
        ["--only", "EMPTY"],
        ["--only", "49", "--exclude", "49"],
        ["--where", "brand=Elm", "--where", "brand=Birch"],
    ],
)
@pytest.mark.parametrize("whom", [["--all"], ["--user", "42"]])
def test_filters_that_leave_nothing_are_refused(served, shop, write, filters, whom):
    out, empty = write("last night's", "lists.csv"), write("item_id\n")
    filters = [empty if each == "EMPTY" else each for each in filters]
    outcome = served(shop, *whom, *filters, "--out", out)
    assert outcome.code == 2 and "recommend" in outcome.err
    assert out.read_text() == "last night's"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("007\na,b\n", "utf-8"),
        ('007,"a,b"', "utf-8"),
        ('item_id\r\n 007 \r\n\r\n"a,b"\r\n', "utf-8-sig"),
        ('Out of stock,\nleft,Item ID\n0,007\n,\n7,"a,b"\n', "utf-8"),
        ("SKU;left\n007;0\na,b;7\n", "utf-8"),
    ],
)
def test_a_file_of_ids_as_people_save_it(served, odd, write, text, encoding):
    outcome = served(odd, "--user", "07", "--only", write(text, encoding=encoding), "--json")
    assert listed(outcome) == ["007", "a,b"] and "Skipped" not in outcome.err


def test_unknown_ids_are_named(served, odd):
    outcome = served(odd, "--user", "07", "--exclude", "0,00", "--exclude", "a,b", "--json")
    assert "'00'" in outcome.err and not {"0", "a,b"} & {*listed(outcome)}


def test_a_table_with_no_column_of_items_is_refused(served, odd, write):
    outcome = served(odd, "--user", "07", "--exclude", write("007,0\nNA,7\n"))
    assert outcome.code == 2 and "several columns" in outcome.err


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--exclude", "sold-out.txt", "neither a file nor an item"),
        ("--where", "brand", "field=value"),
        ("--where", "price>=3", "field=value"),
        ("--where", "brnad=Elm", "Did you mean 'brand'"),
        ("--where", "brand=Alders", "Did you mean 'Alder'"),
        ("--where", "price=25", "'under "),
    ],
)
def test_a_bad_filter_is_refused(served, shop, flag, value, cause):
    outcome = served(shop, "--user", "42", flag, value)
    assert outcome.code == 2 and cause in outcome.err and not outcome.out
