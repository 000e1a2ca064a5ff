"""Tell by its name a column that is counted from events, held-out ones included."""

import re

from seqrec_cli.data.readers import names
from seqrec_cli.data.readers.numbers import numbers_of
from seqrec_cli.data.readers.table import Column

_EVENT = "sale|order|purchase|view|click|play|review|rating|vote|buyer|visit|download|transaction"
_TOTAL = "total|num|number|numberof|n|count|cnt|units|qty|quantity|times|lifetime|rank"
_MEAN = "avg|average|mean"
_PLURAL = f"({_EVENT})s|sold|spent|spend|revenue|popularity|bestseller"
# Without separators: `totalsales`, `reviewcount`.
_GLUED = re.compile(
    f"({_TOTAL}|{_MEAN})?({_PLURAL}|rating)({_TOTAL}|{_MEAN})?"
    f"|({_TOTAL}|{_MEAN})({_EVENT})({_TOTAL})?|({_EVENT})({_TOTAL}|{_MEAN})"
)
# With one of these words it is a term of sale or a code: `sales_price`, `sold_by`, `sales_org_id`.
_TERMS = re.compile(
    "price|tax|vat|by|as|per|out|min|minimum|max|maximum|id|code|org|region|channel"
)
_LATEST = re.compile(f"(last|latest|mostrecent)({_EVENT}|sold|seen|bought|item|product|sku).*")


def is_tally(column: Column) -> bool:
    name = names.simplified(column.name)
    if _LATEST.fullmatch(name):
        return True
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", names.bare(column.name))]

    def has(pattern: str | re.Pattern[str]) -> bool:
        return any(re.fullmatch(pattern, word) for word in words)

    is_counted = has(_PLURAL) or (has(_EVENT) and has(f"{_TOTAL}|{_MEAN}"))
    if not _GLUED.fullmatch(name) and (not is_counted or has(_TERMS)):
        return False
    examples = column.examples[:50]
    return 2 * len(numbers_of(examples)[1]) <= len(examples)
