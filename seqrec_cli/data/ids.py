"""Ids that a spreadsheet or data frame has turned into floats, or back: `12350` and `12350.0`."""

import re
from collections.abc import Callable, Sequence

from seqrec_cli.data.dataset import Texts

# One binary search costs about as much as decoding this many ids into a dictionary.
_IDS_PER_SEARCH = 30
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")


def twin(text: str) -> str | None:
    """The other spelling of a whole number. Any other id, such as `007`, has none."""
    number = _WHOLE_NUMBER.fullmatch(text)
    if number is None:
        return None
    return number[1] if number[2] else f"{text}.0"


def respelt(text: str, known: Texts) -> int | None:
    """The number of this id among sorted ids, or else that of its twin."""
    return _found(text, known.find)


def all_respelt(texts: Sequence[str], known: Texts) -> list[int | None]:
    find: Callable[[str], int | None] = known.find
    if len(texts) * _IDS_PER_SEARCH > len(known):
        find = {text: number for number, text in enumerate(known.tolist())}.get
    return [_found(text, find) for text in texts]


def _found(text: str, find: Callable[[str], int | None]) -> int | None:
    number = find(text)
    return find(other) if number is None and (other := twin(text)) is not None else number
