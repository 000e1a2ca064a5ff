"""What a model reads: for each query, one user's events up to some moment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset, Targets
from seqrec_cli.kernels.checks import check_tensor
from seqrec_cli.nn.windows import OneWindow, Windows

UNKNOWN_USER = -1
# Past this many events in all, `seen` reads a history once for all the queries that share it.
_EVENTS_READ_APART = 1 << 20


@dataclass(frozen=True)
class Log:
    """A dataset's per-event arrays, on a device."""

    items: Tensor
    times: Tensor | None = None
    session_ages: Tensor | None = None
    kinds: Tensor | None = None

    def __post_init__(self) -> None:
        check_tensor("items", self.items, (None,), torch.int32)
        for name, dtype in (("times", torch.int64), ("kinds", torch.int16)):
            if (array := getattr(self, name)) is not None:
                check_tensor(name, array, (len(self.items),), dtype, self.items.device)

    @classmethod
    def of(cls, dataset: Dataset, device: torch.device) -> Self:
        arrays = (dataset.items, dataset.times, dataset.session_ages, dataset.kinds)
        items, *others = (
            None if array is None else torch.as_tensor(array, device=device) for array in arrays
        )
        assert items is not None
        return cls(items, *others)

    @property
    def columns(self) -> dict[str, Tensor]:
        """The arrays that it has."""
        return {name: array for name, array in vars(self).items() if array is not None}

    def take(self, positions: Tensor) -> Self:
        return type(self)(**{name: array[positions] for name, array in self.columns.items()})


@dataclass(frozen=True)
class Histories:
    """Query q may read the log from `starts[q]` up to `ends[q]`, which is never empty."""

    log: Log
    users: Tensor
    starts: Tensor
    ends: Tensor
    # In training: per query, its group. A causal model encodes one window for a whole group.
    groups: Tensor | None = None
    group_count: int = 0
    fixed_shapes: bool = False

    @classmethod
    def before(cls, targets: Targets, dataset: Dataset, log: Log) -> Self:
        """The history that each target is predicted from."""
        bounds = (targets.users, dataset.offsets[targets.users], targets.history_ends)
        users, starts, ends = (torch.as_tensor(each, device=log.items.device) for each in bounds)
        return cls(log, users, starts, ends)

    @classmethod
    def joined(cls, parts: Sequence["Histories"]) -> "Histories":
        """One after another. Their logs must have the same columns."""
        if len(parts) == 1:
            return parts[0]
        users = torch.cat([each.users for each in parts])
        if all(each.log is parts[0].log for each in parts):
            starts = torch.cat([each.starts for each in parts])
            return cls(parts[0].log, users, starts, torch.cat([each.ends for each in parts]))
        logs = [each.log.take(each.whole().positions).columns for each in parts]
        log = Log(**{name: torch.cat([each[name] for each in logs]) for name in logs[0]})
        lengths = torch.cat([each.ends - each.starts for each in parts])
        return cls(log, users, lengths.cumsum(0) - lengths, lengths.cumsum(0))

    def __len__(self) -> int:
        return self.ends.shape[0]

    def take(self, rows: Tensor | slice) -> Self:
        return type(self)(
            self.log,
            self.users[rows],
            self.starts[rows],
            self.ends[rows],
            fixed_shapes=self.fixed_shapes,
        )

    def log_lengths(self) -> Tensor:
        """The logarithm of each history's number of events: (histories, 1)."""
        if (span := self._span) is not None:
            return torch.full((1, 1), math.log(span[1] - span[0]), dtype=torch.float32)
        return (self.ends - self.starts).float().log_().unsqueeze(1)

    def recent(self, most: int) -> Windows:
        """A window per query, over its newest events."""
        if (span := self._span) is not None:
            return OneWindow(max(span[0], span[1] - most), span[1])
        return self._windows(self.starts, self.ends, most)

    def whole(self) -> Windows:
        """A window per query, over all its events. Its shape is never fixed."""
        return Windows.over(self.starts, self.ends)

    def seen(self, unless: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The items that each history holds, end to end, and their offsets. Items may repeat.

        Where `unless` is true, there are none.
        """
        if self._span is not None and unless is None:
            window = OneWindow(*self._span)
            return self.items(window), window.offsets
        starts = self.starts
        ends = self.ends if unless is None else torch.where(unless, starts, self.ends)
        if int((ends - starts).sum()) <= _EVENTS_READ_APART:
            windows = Windows.over(starts, ends)
            return self.items(windows), windows.offsets
        # Read each user's longest history once, and keep its first event with each item.
        firsts, users = torch.unique(starts, return_inverse=True)
        longest = Windows.over(firsts, firsts.scatter_reduce(0, users, ends, "amax"))
        items = self.items(longest)
        pairs, order = (longest.owners << 32 | items).sort(stable=True)
        kept = order[pairs.diff(prepend=pairs[:1] - 1) != 0].sort().values
        own_starts = longest.offsets[users]
        own_ends = own_starts + ends - starts
        windows = Windows.over(
            torch.searchsorted(kept, own_starts), torch.searchsorted(kept, own_ends)
        )
        return items[kept[windows.positions]], windows.offsets

    def causal(self, most: int) -> tuple[Windows, Tensor]:
        """Windows that queries may share, and per query the token of its newest event.

        A window can run past a query's end, so a token's state must depend on no later token.
        """
        if self.groups is None:
            windows = self.recent(most)
            return windows, windows.last
        starts, ends = (
            bounds.new_zeros(self.group_count).scatter_reduce(0, self.groups, bounds, "amax")
            for bounds in (self.starts, self.ends)
        )
        windows = self._windows(starts, ends, most)
        return windows, (windows.last - ends)[self.groups] + self.ends

    def items(self, windows: Windows) -> Tensor:
        """The item of each token."""
        return windows.gather(self.log.items).long()

    @cached_property
    def _span(self) -> tuple[int, int] | None:
        """The start and end of a lone history, which `OneWindow` reads faster."""
        is_lone = self.ends.shape[0] == 1 and self.ends.is_cpu and not self.fixed_shapes
        return (int(self.starts), int(self.ends)) if is_lone else None

    def _windows(self, starts: Tensor, ends: Tensor, most: int) -> Windows:
        starts = torch.maximum(starts, ends - most)
        return Windows.over(starts, ends, most if self.fixed_shapes else None)
