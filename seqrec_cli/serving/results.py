"""What a recommender returns: one list, or a block of many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from torch import Tensor

from seqrec_cli.data.storage import Array

# A float32 holds about seven digits. Rounding keeps the scores' order.
SCORE_FORMAT = ".7g"


class Scored(NamedTuple):
    item: str
    score: float
    name: str | None  # None where the dataset has no names

    def as_json(self) -> dict[str, Any]:
        entry = {"item": self.item, "score": float(format(self.score, SCORE_FORMAT))}
        return entry if self.name is None else entry | {"name": self.name}


@dataclass(frozen=True)
class Recommendations:
    """One list, best first."""

    user: str | None  # None for a visitor
    items: list[Scored]
    skipped: tuple[str, ...] = ()  # the unknown items of the history
    is_popular: bool = False  # the history held no known item, so these are the popular ones

    def __iter__(self) -> Iterator[Scored]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def ids(self) -> list[str]:
        return [each.item for each in self.items]

    def cut(self, k: int, skipped: tuple[str, ...]) -> "Recommendations":
        return Recommendations(self.user, self.items[:k], skipped, self.is_popular)

    def as_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {"user": self.user, "items": [each.as_json() for each in self]}
        if self.skipped:
            result["skipped"] = list(self.skipped)
        if self.is_popular:
            result["popular"] = True
        return result


@dataclass(frozen=True)
class Block:
    """Several users' lists as (users, k) arrays. Item -1 fills the end of a short list."""

    users: Sequence[str | None]
    scores: Array
    items: Array
    is_popular: bool = False

    @classmethod
    def of(
        cls, users: Sequence[str | None], scores: Tensor, items: Tensor, is_popular: bool = False
    ) -> Self:
        return cls(users, scores.cpu().numpy(), items.cpu().numpy(), is_popular)

    def lengths(self) -> list[int]:
        return (self.items >= 0).sum(1).tolist()

    def entries(self) -> tuple[Array, Array]:
        """The items and scores of all lists, end to end."""
        is_filled = self.items >= 0
        return self.items[is_filled], self.scores[is_filled]
