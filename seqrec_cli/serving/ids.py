"""From ids, which are text, to their numbers and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqrec_cli.data.dataset import Texts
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
        number = self.trained.find(text)
        return self._added_numbers.get(text) if number is None else number

    def numbers(self, texts: Sequence[str]) -> Array:
        """Each id's number, or -1."""
        is_many = len(texts) * _IDS_PER_SEARCH > len(self)
        found = map(self._all_numbers.get if is_many else self.find, texts)
        return np.array([-1 if number is None else number for number in found], np.int64)

    def known(self, ids: Iterable[object]) -> tuple[Array, tuple[str, ...]]:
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


def as_texts(values: Iterable[object]) -> list[str]:
    """Ids or values as text. One string is one of them, and not a list of characters."""
    return [str(values)] if isinstance(values, str | int) else [str(each) for each in values]


def some_of(texts: Sequence[str], most: int = 10) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(repr, texts[:most])) + rest
