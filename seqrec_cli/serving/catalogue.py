"""The items that can be recommended: their ids, names and attributes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from seqrec_cli.data.dataset import Dataset, Field, Texts
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError, unknown
from seqrec_cli.serving.ids import IdLookup, some_of
from seqrec_cli.serving.results import Block, Recommendations, Scored

_LABELS_KEPT = 1 << 16


@dataclass(frozen=True)
class Catalogue:
    ids: IdLookup
    names: Texts | None
    fields: tuple[Field, ...]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(IdLookup(dataset.item_ids), dataset.item_names, dataset.item_fields)

    def __len__(self) -> int:
        return len(self.ids)

    def name_of(self, item: int) -> str | None:
        return None if self.names is None else self.names[item]

    def lists_of(self, block: Block) -> Iterator[Recommendations]:
        rows = zip(block.users, block.items.tolist(), block.scores.tolist(), strict=True)
        labels = self._labels
        for user, items, scores in rows:
            scored = [
                Scored(label[0], score, label[1])
                for item, score in zip(items, scores, strict=True)
                if item >= 0 and (label := labels(item))
            ]
            yield Recommendations(user, scored, (), block.is_popular)

    @cached_property
    def _labels(self) -> Callable[[int], tuple[str, str | None]]:
        """An item's id and name. The same few fill most lists, so they are kept decoded."""
        return lru_cache(_LABELS_KEPT)(lambda item: (self.ids[item], self.name_of(item)))

    def block_of(self, result: Recommendations) -> Block:
        scores = np.array([[each.score for each in result]], np.float32)
        return Block([result.user], scores, self.ids.numbers(result.ids)[None], result.is_popular)

    def having(self, name: str, values: Iterable[str]) -> Array:
        """A mask of the items that have one of these values of an attribute."""
        attribute = self._field(name)
        is_wanted = np.zeros(len(attribute.values), bool)
        is_wanted[[code for value in values for code in _codes_of(attribute, value)]] = True
        entries = np.flatnonzero(is_wanted[attribute.codes])
        mask = np.zeros(len(self), bool)
        mask[np.searchsorted(attribute.offsets, entries, "right") - 1] = True
        return mask

    def values_of(self, attribute: Field, item: int) -> list[str]:
        codes = attribute.codes[attribute.offsets[item] : attribute.offsets[item + 1]]
        return [attribute.values[code] for code in codes]

    def _field(self, name: str) -> Field:
        if not self.fields:
            raise InputError(
                f"The items have no attributes, so there is no {name!r} to filter by. Prepare the "
                "dataset with --items FILE and train again, or list the items with --only."
            )
        exact = [each for each in self.fields if each.name == name]
        alike = [each for each in self.fields if each.name.casefold() == name.casefold()]
        if not alike:
            raise unknown("attribute", name, [each.name for each in self.fields])
        return (exact or alike)[0]


def _codes_of(attribute: Field, value: str) -> list[int]:
    if attribute.bin_edges is None and (code := attribute.values.find(value)) is not None:
        return [code]
    values, folded = attribute.values.tolist(), value.casefold()
    if codes := [code for code, each in enumerate(values) if each.casefold() == folded]:
        return codes
    if attribute.bin_edges is not None:
        raise InputError(
            f"{attribute.name} is a number, and the run keeps only the range that it lies in. "
            f"Choose from: {some_of(values, len(values))}; or list the items with --only."
        )
    near = "".join(f" Did you mean {each!r}?" for each in get_close_matches(value, values, n=1))
    raise InputError(
        f"No item has {attribute.name} = {value!r}.{near} Its values are {some_of(values)}."
    )
