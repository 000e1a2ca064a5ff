"""From ids, which are text, to their numbers and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqrec_cli.data.dataset import Texts
from seqrec_cli.data.ids import twin
from seqrec_cli.data.storage import Array

# One binary search costs about as much as decoding this many ids into a dictionary.
_IDS_PER_SEARCH = 30


@dataclass(frozen=True)
class IdLookup:
    """A dataset's sorted ids under their own numbers, then any that were added after training."""

    trained: Texts
    added: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.trained) + len(self.added)

    def __getitem__(self, number: int) -> str:
        past_trained = number - len(self.trained)
        return self.trained[number] if past_trained < 0 else self.added[past_trained]

    def __contains__(self, text: str) -> bool:
        return self.find(text) is not None

    def tolist(self) -> list[str]:
        return [*self.trained.tolist(), *self.added]

    def take(self, numbers: Array) -> list[str]:
        if self.added:
            return [self[number] for number in numbers.tolist()]
        return self.trained.take(numbers)

    def find(self, text: str) -> int | None:
        """The id's number. A whole number is also found under its other spelling: 7 and 7.0."""
        return _in_either_spelling(self._find_exact, text)

    def _find_exact(self, text: str) -> int | None:
        number = self.trained.find(text)
        return self._added_numbers.get(text) if number is None else number

    def numbers(self, texts: Sequence[str]) -> Array:
        """Each id's number, or -1."""
        is_many = len(texts) * _IDS_PER_SEARCH > len(self)
        find = self._all_numbers.get if is_many else self._find_exact
        found = (_in_either_spelling(find, text) for text in texts)
        return np.array([-1 if number is None else number for number in found], np.int64)

    def known(self, ids: object) -> tuple[Array, tuple[str, ...]]:
        """The numbers of the known ids in their order, and the different unknown ids."""
        texts = as_texts(ids)
        numbers = self.numbers(texts)
        strangers = dict.fromkeys(texts[place] for place in np.flatnonzero(numbers < 0))
        return numbers[numbers >= 0], tuple(strangers)

    @cached_property
    def _added_numbers(self) -> Mapping[str, int]:
        return {text: number for number, text in enumerate(self.added, len(self.trained))}

    @cached_property
    def _all_numbers(self) -> Mapping[str, int]:
        return {text: number for number, text in enumerate(self.tolist())}


def _in_either_spelling(find: Callable[[str], int | None], text: str) -> int | None:
    number = find(text)
    return find(other) if number is None and (other := twin(text)) else number


def as_text(value: object) -> str:
    """An id as `prepare` reads it from a data frame, where a whole float is a whole number."""
    if isinstance(value, str):
        return value
    for unwrap in ("as_py", "item"):  # a scalar of Arrow, NumPy or torch
        value = getattr(value, unwrap)() if hasattr(value, unwrap) else value
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_texts(values: object) -> list[str]:
    """Ids or values as text. One string is one of them, and not a list of characters."""
    if isinstance(values, list | tuple):
        return [*map(as_text, values)]
    is_one = isinstance(values, str) or getattr(values, "ndim", 1) == 0
    return (
        [*map(as_text, values)]
        if isinstance(values, Iterable) and not is_one
        else [as_text(values)]
    )


def some_of(texts: Sequence[str], most: int = 10) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(repr, texts[:most])) + rest
