"""Ids that a spreadsheet or data frame has turned into floats, or back: `12350` and `12350.0`."""

import re

from seqrec_cli.data.dataset import Texts

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")


def twin(text: str) -> str | None:
    """The other spelling of a whole number. Any other id, such as `007`, has none."""
    number = _WHOLE_NUMBER.fullmatch(text)
    if number is None:
        return None
    return number[1] if number[2] else f"{text}.0"


def respelt(text: str, known: Texts) -> int | None:
    """The number of this id among sorted ids, or else that of its twin."""
    found = known.find(text)
    if found is None and (other := twin(text)) is not None:
        return known.find(other)
    return found
