"""What a caller asks for: who, what they did, and what the list may hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

Id = str | int | float
Ids = Id | Iterable[Id]
# An attribute with a value, or with several of which an item needs one. An item must meet every
# condition. As a list of pairs, they may name one attribute twice.
Where = Mapping[str, Ids] | Iterable[tuple[str, Ids]]


class Limits(TypedDict, total=False):
    """The constraints of a `Request`, as keyword arguments."""

    only: Ids | None
    exclude: Ids
    where: Where | None
    repeats: str | None


@dataclass(frozen=True)
class Request:
    """For a known `user`, or for a visitor with a `history` of item ids, oldest first."""

    user: Id | None = None
    history: Ids | None = None
    k: int = 10
    only: Ids | None = None
    exclude: Ids = ()
    where: Where | None = None
    repeats: str | None = None  # allow, exclude or auto; by default the recommender's
