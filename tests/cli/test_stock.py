"""A stock column in a file for --only or --exclude decides what is listed, or is refused."""

import pytest

from seqrec_cli import train
from tests.logs import dataset_of


@pytest.fixture
def recommend(seqrec, tmp_path):
    train("pop", dataset_of({"ann": "ABCD", "bob": "EEE"}))

    def run(option, text):
        (tmp_path / "stock.csv").write_text(text.replace("/", "\n"))
        return seqrec(
            "recommend",
            "--user",
            "bob",
            "--repeats",
            "exclude",
            option,
            tmp_path / "stock.csv",
            "--json",
        )

    return run


@pytest.mark.parametrize(
    ("option", "text", "expected"),
    [
        ("--only", "sku,stock/A,3/B,0/C,-1/D,0.5", "AD"),
        ("--only", "Qty on hand;StockCode/1.200,00;A/0,00;B", "A"),
        ("--only", "id,available/A,TRUE/B,false/C,Y/D,no", "AC"),
        ("--only", "id,availability/A,in_stock/B,Out of stock", "A"),
        ("--only", "sku,is_sold_out/A,0/B,1/C,no/D,sold out", "AC"),
        ("--only", "sku,In stock?,Stock,Low stock amount/A,1,,2/B,0,0,2/C,1,4,", "AC"),
        ("--only", "sku,warehouse,quantity/A,x,2/A,y,0/B,x,0/B,y,0", "A"),
        ("--only", "sku,price,inventory_id/A,0,0/B,2,1", "AB"),
        ("--exclude", "sku,stock/A,0/B,0", "CD"),
        ("--exclude", "sku,stock/A,2/B,7", "CD"),
    ],
)
def test_the_items_that_are_meant(recommend, option, text, expected):
    assert {each["item"] for each in recommend(option, text).json["items"]} == {*expected}


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--exclude", "sku,stock/A,3/B,0", "use --only"),
        ("--only", "sku,stock/A,3/B,soon", "'B' is in stock (stock='soon')"),
        ("--only", "sku,stock/A,3/B,", "no value"),
        ("--only", "sku,stock,available/A,3,no", "stock='3', available='no'"),
        ("--only", "sku,stock_leeds,stock_york/A,3,0", "'stock_leeds' of"),
    ],
)
def test_what_is_unclear_is_refused(recommend, option, text, cause):
    outcome = recommend(option, text)
    assert (outcome.code, outcome.out) == (2, "") and cause in outcome.err
