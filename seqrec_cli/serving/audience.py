"""The users that a recommender knows, and the history that each is served from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch

from seqrec_cli.data.dataset import Dataset, Texts
from seqrec_cli.data.storage import Array
from seqrec_cli.nn.histories import UNKNOWN_USER, Histories, Log
from seqrec_cli.scoring.scorer import blocks


@dataclass(frozen=True)
class Group:
    """Users in the sorted order of their ids, with a history each."""

    ids: Texts
    histories: Histories

    @classmethod
    def of(cls, ids: Texts, users: Array, offsets: Array, log: Log) -> Self:
        numbers, bounds = (torch.as_tensor(a, device=log.items.device) for a in (users, offsets))
        return cls(ids, Histories(log, numbers, bounds[:-1], bounds[1:]))


@dataclass(frozen=True)
class Audience:
    """The dataset's users with all their events, the held-out ones too; and later news of them."""

    stored: Group
    # Users with events since the dataset was prepared. For them this replaces `stored`.
    updated: Group | None = None
    # Users whose only events are of unknown items.
    idle: frozenset[str] = frozenset()

    @classmethod
    def of(cls, dataset: Dataset, device: torch.device) -> Self:
        users = torch.arange(dataset.user_count).numpy()
        return cls(Group.of(dataset.user_ids, users, dataset.offsets, Log.of(dataset, device)))

    def find(self, user: str) -> Histories | None:
        for group in (self.updated, self.stored):
            if group is not None and (row := group.ids.find(user)) is not None:
                return group.histories.take(slice(row, row + 1))
        return None

    def newcomers(self) -> list[str]:
        """The users that the model has not seen."""
        if self.updated is None:
            return sorted(self.idle)
        rows = (self.updated.histories.users == UNKNOWN_USER).nonzero()[:, 0].tolist()
        return sorted([*(self.updated.ids[row] for row in rows), *self.idle])

    def blocks(self) -> Iterator[tuple[list[str], Histories]]:
        """Every user with a history, once."""
        ids, histories = self.stored.ids.tolist(), self.stored.histories
        if self.updated is not None:
            replaced = self.updated.histories.users
            rows = torch.isin(histories.users, replaced, invert=True).nonzero()[:, 0]
            ids, histories = [ids[row] for row in rows.tolist()], histories.take(rows)
        yield from _in_blocks(ids, histories)
        if self.updated is not None:
            yield from _in_blocks(self.updated.ids.tolist(), self.updated.histories)


def visitor(items: Array, device: torch.device) -> Histories:
    """A history of items alone: it has no times, and belongs to no known user."""
    log = Log(torch.as_tensor(items, dtype=torch.int32, device=device))
    user, start, end = torch.tensor([[UNKNOWN_USER], [0], [len(items)]], device=device)
    return Histories(log, user, start, end)


def _in_blocks(ids: list[str], histories: Histories) -> Iterator[tuple[list[str], Histories]]:
    return ((ids[block], histories.take(block)) for block in blocks(histories))
