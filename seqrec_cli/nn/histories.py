"""What a model reads: for each query, one user's events up to some moment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset, Targets
from seqrec_cli.kernels.checks import check_tensor
from seqrec_cli.nn.windows import Windows

UNKNOWN_USER = -1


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


@dataclass(frozen=True)
class Histories:
    """Query q may read the log from `starts[q]` up to `ends[q]`, which is never empty."""

    log: Log
    users: Tensor
    starts: Tensor
    ends: Tensor
    # In training, a causal model reads once for all the queries of a group.
    groups: Tensor | None = None
    group_count: int = 0
    fixed_shapes: bool = False

    @classmethod
    def before(cls, targets: Targets, dataset: Dataset, log: Log) -> Self:
        """The history that each target is predicted from."""
        bounds = (targets.users, dataset.offsets[targets.users], targets.history_ends)
        users, starts, ends = (torch.as_tensor(each, device=log.items.device) for each in bounds)
        return cls(log, users, starts, ends)

    def __len__(self) -> int:
        return self.ends.shape[0]

    @cached_property
    def native(self) -> tuple[Tensor, Tensor, Tensor, int, int]:
        """As native code takes them: the log's items, starts, ends, and the numbers of both."""
        items, batch = self.log.items, len(self)
        for bounds in (self.starts, self.ends):
            check_tensor("a history's bounds", bounds, (batch,), torch.int64, items.device)
        return items, self.starts.contiguous(), self.ends.contiguous(), items.shape[0], batch

    def take(self, rows: Tensor | slice) -> Self:
        return replace(self, users=self.users[rows], starts=self.starts[rows], ends=self.ends[rows])

    def recent(self, most: int) -> Windows:
        """A window per query, over its newest events."""
        return self._windows(self.starts, self.ends, most)

    def whole(self) -> Windows:
        """A window per query, over all its events. Its shape is never fixed."""
        return Windows.over(self.starts, self.ends)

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
        return self.log.items.index_select(0, windows.positions).long()

    def _windows(self, starts: Tensor, ends: Tensor, most: int) -> Windows:
        starts = torch.maximum(starts, ends - most)
        return Windows.over(starts, ends, most if self.fixed_shapes else None)
