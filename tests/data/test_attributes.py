import numpy as np
import pytest

from seqrec_cli.data.fields import numeric_field
from seqrec_cli.data.prepare import prepare
from seqrec_cli.data.readers.numbers import numbers_of
from seqrec_cli.data.updates import read_like, read_new_items
from seqrec_cli.errors import InputError

LOG = "user_id,item_id\nu,A\nu,B\nv,C\n"
ITEMS = """Item ID,Title,brand,tags,price,shelf_id
B,Blue cup,L&#39;Atelier,home|blue|home,"$1,200.50",7
A,Red mug,NA,,3,12
A,Red mug,NA,red,3,12
Z,Never sold,Other,none,n/a,1
"""


def test_names_and_kinds_of_field(prepared, write, values):
    users = write("customer_id;name;age\nv;Vi;41,5\nu;Ul;20\n", "u.csv")
    dataset = prepared(LOG, items=write(ITEMS, "i.csv"), users=users)
    assert dataset.item_names.tolist() == ["Red mug", "Blue cup", ""]
    assert {field.name: values(field) for field in dataset.item_fields} == {
        "brand": [["NA"], ["L'Atelier"], []],
        "tags": [["red"], ["blue", "home"], []],
        "price": [["under 1200.5"], ["1200.5 or more"], []],
        "shelf_id": [["12"], ["7"], []],
    }
    assert [(field.name, field.bin_edges) for field in dataset.user_fields] == [("age", (41.5,))]


def test_free_text_and_unique_columns_are_left_out_aloud(prepared, write, notes):
    log = "user,item\n" + "".join(f"u,{n}\n" for n in range(30))
    rows = "".join(f"{n},x{n},{'word ' * 20},g{n % 3}\n" for n in range(30))
    items = write(f"id,url,blurb,group\n{rows}", "i.csv")
    assert [field.name for field in prepared(log, items=items).item_fields] == ["group"]
    assert "url (nearly unique), blurb (free text)" in notes.text
    chosen = prepared(log, items=items, item_fields=["url"])
    assert [field.name for field in chosen.item_fields] == ["url"]


def test_spellings_of_one_value_are_merged(prepared, write, values):
    items = write("id,brand,brand_code\nA,ACME.,aB\nB,Acme,Ab\nC,Acme,Ab\n", "i.csv")
    brand, code = prepared(LOG, items=items).item_fields
    assert (values(brand), values(code)) == ([["Acme"]] * 3, [["aB"], ["Ab"], ["Ab"]])


def test_a_type_can_be_forced(prepared, write):
    wanted = ["price:category", "shelf_id:number"]
    dataset = prepared(LOG, items=write(ITEMS, "i.csv"), item_fields=wanted)
    assert [field.bin_edges for field in dataset.item_fields] == [None, (12.0,)]


def test_names_in_the_log_are_each_items_commonest(prepared):
    log = "user,item,Description\nu,A,damaged\nu,A,Mug\nv,A,Mug\nv,B,\n"
    assert prepared(log).item_names.tolist() == ["Mug", ""]


def test_a_table_of_other_ids_is_refused(prepared, write):
    with pytest.raises(InputError, match=r"it has 'a', and the log has 'A'"):
        prepared(LOG, items=write("item_id,brand\na,x\n", "i.csv"))


def test_a_table_with_no_header_is_refused(prepared, write):
    with pytest.raises(InputError, match="no header"):
        prepared(LOG, items=write("A,Acme\nB,Bolt\n", "i.csv"))


def test_lists_and_keys_that_appear_late(prepared, write, values):
    late = write('{"id": "A"}\n' * 1500 + '{"id": "B", "tags": ["x", "y"]}\n', "i.json")
    for items in (late, write("id,tags\nB,\"['x', 'y']\"\n", "i.csv")):
        assert values(prepared(LOG, items=items).item_fields[0]) == [[], ["x", "y"], []]


def test_tables_in_a_folder_are_found(write, values):
    write("user_id:token\titem_id:token\nu\t1\n", "atomic/toy.inter")
    path = write("item_id:token\tclass:token_seq\n1\tWar Drama\n", "atomic/toy.item")
    assert values(prepare(path.parent).item_fields[0]) == [["Drama", "War"]]


def test_amazon_metadata_is_never_run(prepared, write, values, tmp_path):
    lines = [
        "{'asin': 'A', 'imUrl': '', 'categories': [['x', 'y'], ['x']], 'salesRank': {'x': 1}}",
        f"{{'asin': 'B', 'brand': open({str(tmp_path / 'ran')!r}, 'w')}}",
    ]
    dataset = prepared(LOG, items=write("\n".join(lines), "meta.json"))
    assert [values(field) for field in dataset.item_fields] == [[["x", "y"], [], []]]
    assert not (tmp_path / "ran").exists()


def test_numbers_as_people_write_them():
    numbers, unread = numbers_of(["1.234,5 €", "0,5", "1.000", "", "N/A", "cheap", "007"])
    np.testing.assert_array_equal(numbers, [1234.5, 0.5, 1000, *[np.nan] * 4])
    assert unread == ["cheap", "007"]
    assert numbers_of(["1,234.5", "1.000", "-2e3", ".5"])[0].tolist() == [1234.5, 1, -2000, 0.5]


def test_bins_are_quantiles():
    assert np.bincount(numeric_field("x", np.arange(100.0)).codes).tolist() == [10] * 10
    assert numeric_field("x", np.array([0.0] * 500 + list(range(1, 20)))).bin_edges == (1.0,)


def test_new_items_are_coded_as_the_dataset_is(prepared, write, values, notes):
    fields = prepared(LOG, items=write(ITEMS, "i.csv")).item_fields
    table = write("sku,name,Tags,price\nY,Jug,Blue|new,5000\nX,Pot,,1\n", "new.csv")
    new = read_new_items(table, fields)
    assert (new.ids.tolist(), new.names.tolist()) == (["X", "Y"], ["Pot", "Jug"])
    assert [values(field) for field in new.fields] == [
        [[], []],
        [[], ["blue"]],
        [["under 1200.5"], ["1200.5 or more"]],
        [[], []],
    ]
    assert new.fields[1].values.tolist() == fields[1].values.tolist()
    assert "'new'" in notes.text
    assert "no column for: brand, shelf_id" in notes.text


def test_later_events_come_in_history_order(prepared, write):
    log = "user,item,time,action\nv,C,1,Buy\nu,B,3,buy\nu,07,2,view\n"
    events = read_like(prepared(log), write(log))
    assert (events.users, events.items) == (["u", "u", "v"], ["07", "B", "C"])
    assert events.times.tolist() == [2_000_000, 3_000_000, 1_000_000]
    assert events.kinds == ["view", "buy", "buy"]


def flat_export():
    """Random purchases. Only the shelf and the price belong to the product."""
    random = np.random.default_rng(0)
    rows = [
        f"o{user}-{day},c{user},town{user % 7},2024-03-0{day},{random.random() < 0.03},"
        f"p{item},s{item % 5},{item % 9 + (random.random() < 0.2)}\n"
        for user in range(150)
        for day, item in enumerate(random.integers(300, size=5), 1)
    ]
    return "order_id,customer_id,town,order_date,is_gift,sku,shelf,price\n" + "".join(rows)


def test_a_log_gives_only_what_describes_the_item(write, notes):
    log = write(flat_export())
    for items in (log, write(flat_export(), "copy.csv")):
        assert [field.name for field in prepare(log, items=items).item_fields] == ["shelf"]
    assert "customer_id (describes the event)" in notes.text
    assert [field.name for field in prepare(log, users=log).user_fields] == ["town"]


def test_item_fields_are_taken_from_the_log_itself(prepared):
    dataset = prepared(flat_export(), item_fields=["shelf", "price"])
    assert [np.diff(field.offsets).max() for field in dataset.item_fields] == [1, 1]
    for leak in ("customer_id", "order_date", "town"):
        with pytest.raises(InputError, match="describes events"):
            prepared(flat_export(), item_fields=[leak])


def test_a_table_with_a_seller_per_item_is_no_log(prepared, write):
    items = write("item_id,user_id,brand\nA,s1,x\nB,s1,y\nC,s2,y\n", "i.csv")
    assert [field.name for field in prepared(LOG, items=items).item_fields] == ["user_id", "brand"]


def test_figures_counted_from_events_are_left_out(prepared, write):
    items = write("id,total_sales,Review Count,weight,rating\nA,1,2,3,PG\nB,4,5,6,R\n", "i.csv")
    assert [field.name for field in prepared(LOG, items=items).item_fields] == ["weight", "rating"]


def test_a_row_per_property_gives_each_its_first_value(prepared, write, values):
    rows = "9,A,colour,red\n10,A,colour,blue\n9,B,colour,green\n9,B,brandid,12\n9,C,brandid,5\n"
    dataset = prepared(LOG, items=write("timestamp,itemid,property,value\n" + rows, "i.csv"))
    assert {field.name: values(field) for field in dataset.item_fields} == {
        "colour": [["red"], ["green"], []],
        "brandid": [[], ["12"], ["5"]],
    }


def test_commas_separate_tags_but_not_a_name(prepared, write, values):
    rows = 'A,"Tea, Mugs","Acme, Inc.",10\nB,Mugs,Bolt,700\nC,"Tea, Pots",Bolt,10\n'
    fields = prepared(LOG, items=write("id,tags,brand,aisle_no\n" + rows, "i.csv")).item_fields
    assert [field.values.tolist() for field in fields] == [
        ["Mugs", "Pots", "Tea"],
        ["Acme, Inc.", "Bolt"],
        ["10", "700"],
    ]
    new = read_new_items(write('id,tags,brand\nD,"Pots, Mugs","Acme, Inc."\n', "new.csv"), fields)
    assert [values(field) for field in new.fields] == [[["Mugs", "Pots"]], [["Acme, Inc."]], [[]]]


def test_a_table_may_spell_ids_as_floats(prepared, write, values):
    dataset = prepared("user,item\nu,1\nu,2\n", items=write("id,brand\n1.0,x\n2,y\n", "i.csv"))
    assert values(dataset.item_fields[0]) == [["x"], ["y"]]
