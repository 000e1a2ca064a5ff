"""A run's counts and its catalogue's attributes on a device, checked once for native code."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.fields import joined_rows
from seqrec_cli.data.storage import Array
from seqrec_cli.kernels.checks import check_ids, check_offsets, check_tensor

TERM_WINDOW, TERM_DECAY = 8, 0.6
MATCH_WINDOW = 30
REPEAT_WINDOW = 500
MOST_FIELDS = 4
COUNT_DAYS = (3, 14, 90)
POPULARITY_TRAITS = (
    "era",
    "audience",
    "lateness",
    "popularity",
    "popularity_of_late",
    "popularity_by_user",
)
TRAITS = (*POPULARITY_TRAITS, "repeat_rate", "fresh")


class Transitions(NamedTuple):
    """A sparse row per item."""

    offsets: Tensor
    columns: Tensor
    forward: Tensor
    backward: Tensor


class AttributeRows(NamedTuple):
    """The attributes' `joined_rows`."""

    offsets: Tensor
    codes: Tensor
    rarities: Tensor  # per code


class Calendar(NamedTuple):
    """Each item's training times, in rising order."""

    offsets: Tensor
    times: Tensor
    scales: Tensor  # the usual gap between events, a day, and the last time
    span_days: Tensor


class Signals:
    def __init__(
        self,
        dataset: Dataset,
        counts: Mapping[str, Array],
        device: torch.device,
        with_repeats: bool,
        trained_count: int | None = None,
    ) -> None:
        """Items from `trained_count` on were added after training."""
        self.with_repeats = with_repeats
        self.item_count = dataset.item_count
        self.trained_count = trained_count
        self.fields = dataset.item_fields[:MOST_FIELDS]
        self.device = device
        self._counts = counts

        # A past event's weights, by its age. The fourth match weight is by time instead.
        ages = torch.arange(REPEAT_WINDOW, dtype=torch.float32, device=device)
        is_last = (ages == 0).float()
        self.term_weights = TERM_DECAY ** ages[:TERM_WINDOW]
        match_weights = torch.stack([is_last, TERM_DECAY**ages, 0.9**ages, 0 * ages], 1)
        self.match_weights = match_weights[:MATCH_WINDOW]
        self.repeat_weights = torch.stack([is_last, 0.9**ages, 0.99**ages, 1.0**ages], 1)
        self.favourite_weights = 0.99 ** ages.double()

    @cached_property
    def transitions(self) -> Transitions:
        columns = self._stored("transitions.columns", None, torch.int32)
        check_ids("transitions", columns, self.item_count)
        return Transitions(
            self._offsets("transitions.offsets", len(columns)),
            columns,
            self._stored("transitions.forward", len(columns), torch.float32),
            self._stored("transitions.backward", len(columns), torch.float32),
        )

    @cached_property
    def longest_row(self) -> int:
        return int(self.transitions.offsets.diff().max())

    @cached_property
    def traits(self) -> Tensor:
        """(items, TRAITS). With no times, no item is fresh."""
        traits = torch.zeros(self.item_count, len(TRAITS), dtype=torch.float32, device=self.device)
        for place, name in enumerate(TRAITS if self.calendar else TRAITS[:-1]):
            traits[:, place] = self._stored(f"traits.{name}", self.item_count, torch.float32)
        return traits

    @cached_property
    def calendar(self) -> Calendar | None:
        if "times" not in self._counts:
            return None
        times = self._stored("times", None, torch.int64)
        return Calendar(
            self._offsets("offsets", len(times)),
            times,
            self._stored("time_scales", 3, torch.int64),
            torch.tensor([0, *COUNT_DAYS], device=self.device),
        )

    @cached_property
    def attributes(self) -> AttributeRows:
        offsets, codes = joined_rows(self.fields, self.item_count)
        rarities = np.log(self.item_count / np.bincount(codes).clip(min=1)).astype(np.float32)
        arrays = offsets, codes, rarities
        return AttributeRows(*(torch.as_tensor(each, device=self.device) for each in arrays))

    def _stored(self, name: str, length: int | None, dtype: torch.dtype) -> Tensor:
        tensor = torch.as_tensor(self._counts[name], device=self.device)
        check_tensor(name, tensor, (length,), dtype)
        return tensor

    def _offsets(self, name: str, total: int) -> Tensor:
        offsets = self._stored(name, self.item_count + 1, torch.int64)
        check_offsets(name, offsets, total, offsets.device)
        return offsets
