"""Write the demo's generated shop as the export files of shop-guide.md, into the current folder."""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import seqrec_cli as seqrec

with TemporaryDirectory() as folder:
    shop = seqrec.prepare("demo", workspace=seqrec.Workspace(folder))
customers, skus = shop.user_ids.tolist(), shop.item_ids.tolist()


def write(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def attribute(field, item):
    return field.values[field.codes[field.offsets[item]]]


def order_lines():
    for number, customer in enumerate(customers):
        for event in range(shop.offsets[number], shop.offsets[number + 1]):
            time = datetime.fromtimestamp(shop.times[event] // 10**6, UTC)
            yield customer, skus[shop.items[event]], 1, time
            if event % 50 == 0:
                yield customer, skus[shop.items[event]], -1, time + timedelta(days=7)
            if event % 9 == 0:
                yield customer, "POSTAGE", 1, time


ORDER = ["customer_id", "sku", "quantity", "created_at"]
PRODUCT = ["sku", "name", "brand", "category"]
TODAY = datetime(2025, 7, 1, 10, tzinfo=UTC)
products = [
    (sku, shop.item_names[item], *(attribute(field, item) for field in shop.item_fields[:2]))
    for item, sku in enumerate(skus)
]
write("orders.csv", ORDER, order_lines())
write("products.csv", PRODUCT, products)
write("stock.csv", ["sku", "stock"], [(sku, item % 7) for item, sku in enumerate(skus)])
write("today.csv", ORDER, [("42", "49", 1, TODAY), ("2001", "1", 1, TODAY)])
write("arrivals.csv", PRODUCT, [("moka", "Elm moka pot", "Elm", "Coffee")])
