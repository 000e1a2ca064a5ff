"""The users that a recommender knows, and the history that each is served from."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset, Texts
from seqrec_cli.data.ids import twin
from seqrec_cli.data.storage import Array
from seqrec_cli.nn.histories import UNKNOWN_USER, Histories, Log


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
    anonymous: Array | None = None  # per stored history: whether it belongs to nobody
    # Users with events since the dataset was prepared. For them this replaces `stored`.
    updated: Group | None = None
    # Users whose only events are of unknown items.
    idle: frozenset[str] = frozenset()

    @classmethod
    def of(cls, dataset: Dataset, device: torch.device) -> Self:
        users = np.arange(dataset.user_count)
        stored = Group.of(dataset.user_ids, users, dataset.offsets, Log.of(dataset, device))
        return cls(stored, dataset.anonymous)

    def find(self, user: str) -> tuple[str, Histories] | None:
        """The user's id as the log spells it, and their history."""
        for spelling in (user, twin(user)):
            for group in (self.updated, self.stored):
                if spelling is None or group is None or (row := group.ids.find(spelling)) is None:
                    continue
                if group is self.updated or self.anonymous is None or not self.anonymous[row]:
                    return spelling, group.histories.take(slice(row, row + 1))
        return None

    def example(self) -> str:
        """For a message: the words that show how one user's id is spelt."""
        row = 0 if self.anonymous is None else int(self.anonymous.argmin())
        is_nobody = self.anonymous is not None and self.anonymous[row]
        return "" if is_nobody else f", such as {self.stored.ids[row]!r}"

    def newcomers(self) -> list[str]:
        """The users that the model has not seen."""
        if self.updated is None:
            return sorted(self.idle)
        rows = (self.updated.histories.users == UNKNOWN_USER).nonzero()[:, 0].tolist()
        return sorted([*(self.updated.ids[row] for row in rows), *self.idle])

    def everyone(self) -> Iterator[tuple[list[str], Histories]]:
        """Every user with a history, once: a group at a time."""
        histories = self.stored.histories
        is_served = np.ones(len(histories), bool) if self.anonymous is None else ~self.anonymous
        if self.updated is not None:
            replaced = self.updated.histories.users.cpu().numpy()
            is_served[replaced[replaced != UNKNOWN_USER]] = False
        rows = torch.as_tensor(np.flatnonzero(is_served), device=histories.ends.device)
        yield list(compress(self.stored.ids.tolist(), is_served.tolist())), histories.take(rows)
        if self.updated is not None:
            yield self.updated.ids.tolist(), self.updated.histories


def visitor(items: Array, device: torch.device) -> Histories:
    """A history of items alone: it has no times, and belongs to no known user."""
    log = Log(torch.as_tensor(items, dtype=torch.int32, device=device))
    user, start, end = torch.tensor([[UNKNOWN_USER], [0], [len(items)]], device=device)
    return Histories(log, user, start, end)
