"""The stock column of a table that is given to --only or --exclude."""

import logging
import re
from pathlib import Path

from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

# Headings are matched by their letters alone, so that `In stock?` and `in_stock` are alike.
_SOLD_OUT = "outofstock|soldout|unavailable"
_STOCK = "stock|inventory|quantity|qty|available|availability|onhand|remaining"
_FILLER = "is|in|level|count|status|total|current|variant|units|left|forsale|item|product"
_CLEAR_HEADING = re.compile(f"({_FILLER})*({_SOLD_OUT}|{_STOCK})({_STOCK}|{_FILLER})*")
_POSSIBLE_HEADING = re.compile(f"(?!.*(code|id|sku|date)$).*({_SOLD_OUT}|{_STOCK}).*")
_NUMBER = re.compile(r"[-+]?[\d.,' ]*\d")
_YES = {"true", "t", "yes", "y", "instock", "lowstock", "available"}
_NO = {"false", "f", "no", "n", "outofstock", "soldout", "unavailable", "notavailable"}


def meant_ids(
    path: Path, header: list[str], rows: list[tuple[str, list[str]]], option: str
) -> list[str]:
    """The ids of the rows (id, cells) that the option applies to, given the table's stock."""
    names = [_letters(name) for name in header]
    places = [place for place, name in enumerate(names) if _CLEAR_HEADING.fullmatch(name)]
    if not places:
        for heading, name in zip(header, names, strict=True):
            if _POSSIBLE_HEADING.fullmatch(name):
                raise InputError(
                    f"The column {heading!r} of {path} may be the stock. If it is, call it stock; "
                    "if not, remove it."
                )
        return [item for item, _ in rows]

    in_stock: dict[str, bool] = {}
    for item, row in rows:
        cells = {place: cell for place in places for cell in row[place : place + 1] if cell.strip()}
        answers = {_is_in_stock(names[place], cell) for place, cell in cells.items()}
        if answers not in ({True}, {False}):
            found = ", ".join(f"{header[place]}={cell!r}" for place, cell in cells.items())
            raise InputError(
                f"{path} does not make clear if {item!r} is in stock ({found or 'no value'}). "
                "Keep one stock column with a number, true or false in each row, or only the ids."
            )
        # An item may have a row per warehouse.
        in_stock[item] = in_stock.get(item, False) or True in answers
    sold_out = len(in_stock) - sum(in_stock.values())
    if option == "--only":
        log.info(f"{sold_out:,} of the {len(in_stock):,} items in {path} are out of stock.")
        return [item for item, is_kept in in_stock.items() if is_kept]
    if 0 < sold_out < len(in_stock):
        raise InputError(
            f"{path} lists items in stock and items out of stock, and {option} would drop both. "
            f"To recommend those in stock, use --only {path}. To drop all, remove the column "
            f"{header[places[0]]!r}."
        )
    return list(in_stock)


def _is_in_stock(heading: str, cell: str) -> bool | None:
    if _NUMBER.fullmatch(cell.strip()):
        says_yes = "-" not in cell and re.search("[1-9]", cell) is not None
    elif (word := _letters(cell)) in _YES | _NO:
        says_yes = word in _YES
    else:
        return None
    # Under "sold_out", yes means that there is none.
    return says_yes != (
        re.search(_SOLD_OUT, heading) is not None and not re.search(_SOLD_OUT, _letters(cell))
    )


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())
