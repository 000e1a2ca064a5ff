"""The training examples, and their order in an epoch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset, Targets
from seqrec_cli.data.ragged import owners_of, ranges
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError
from seqrec_cli.training.holdout import basket_starts, predicted_events

# Each shape needs its own CUDA graph, so group counts are rounded up to a multiple of this.
_GROUP_ROUNDING = 32


class Batch(NamedTuple):
    columns: Tensor  # (5, examples): user, history start, history end, target event, group
    group_count: int  # 0 when no windows are shared


def training_examples(dataset: Dataset, predict: str, with_firsts: bool = False) -> Targets:
    """Every training event that has an earlier one, predicted from what came before it.

    `with_firsts` adds each user's first event, whose history is empty.
    """
    starts, train_ends = dataset.offsets[:-1], dataset.split.train_ends
    firsts = starts if with_firsts else np.minimum(starts + 1, train_ends)
    events = ranges(firsts, train_ends)
    users = owners_of(train_ends - firsts)
    ends = events
    if dataset.split.kind == "basket" and dataset.basket_keys is not None:
        # As in evaluation, a basket is predicted from earlier baskets, where the user has any.
        opened = basket_starts(dataset.basket_keys)[events]
        ends = np.where(opened > starts[users], opened, events)
    examples = Targets(users, ends, events)
    if predict:
        examples = examples.take(predicted_events(dataset, predict)[events])
    if not len(examples):
        raise InputError(
            f"The dataset {dataset.name} has nothing to learn from: no user has a training "
            f"event{f' of the kind {predict}' if predict else ''} that follows another. "
            "Prepare a longer log, or train pop."
        )
    return examples


class Batches:
    """Shuffled examples, cut into batches on the device. The last batch may be smaller."""

    def __init__(
        self,
        examples: Targets,
        dataset: Dataset,
        batch_size: int,
        causal_window: int | None,
        device: torch.device,
        by_time: bool = False,
    ) -> None:
        """With `by_time`, the examples of a batch are neighbours in time."""
        self.times = (
            dataset.times[examples.events] if by_time and dataset.times is not None else None
        )
        self.size = batch_size
        self.device = device
        self.count = len(examples)
        starts = dataset.offsets[examples.users]
        columns = np.stack([examples.users, starts, examples.history_ends, examples.events])
        self.columns = torch.as_tensor(columns, device=device)
        self.group_offsets = None
        if causal_window is not None:
            self.group_offsets = _groups(
                examples.users, examples.history_ends - starts, causal_window
            )

    def __len__(self) -> int:
        return -(-self.count // self.size)

    def shuffled(
        self, random: np.random.Generator, rank: int = 0, world_size: int = 1
    ) -> Iterator[Batch]:
        """One epoch. Each of several processes gets its own slice of every batch."""
        if self.group_offsets is None:
            order, groups = random.permutation(self.count), np.zeros(self.count, np.int64)
            if self.times is not None:
                order = order[np.argsort(self.times[order], kind="stable")]
                random.shuffle(order[: self.count - self.count % self.size].reshape(-1, self.size))
        else:
            chosen = random.permutation(len(self.group_offsets) - 1)
            order = ranges(self.group_offsets[chosen], self.group_offsets[chosen + 1])
            groups = owners_of(np.diff(self.group_offsets)[chosen])
        order_there, groups_there = (
            torch.as_tensor(each, device=self.device) for each in (order, groups)
        )
        for start in range(0, self.count, self.size):
            size = min(self.size, self.count - start)
            first = start + size * rank // world_size
            # A process with no example of its own repeats one: all must take every step.
            end = max(start + size * (rank + 1) // world_size, first + 1)
            local_groups = groups_there[first:end] - int(groups[first])
            columns = torch.cat([self.columns[:, order_there[first:end]], local_groups[None]])
            group_count = (
                0 if self.group_offsets is None else int(groups[end - 1] - groups[first]) + 1
            )
            if self.device.type != "cpu":
                group_count += -group_count % _GROUP_ROUNDING
            yield Batch(columns, group_count)


def _groups(users: Array, history_lengths: Array, window: int) -> Array:
    """Offsets of the groups of consecutive examples that share one causal window.

    Past a user's first window, groups are half a window long, so that each example keeps at least
    half a window of history.
    """
    overflow = np.maximum(history_lengths - window, 0)
    parts = -(-overflow // max(window // 2, 1))
    opens_group = (np.diff(users, prepend=-1) != 0) | (np.diff(parts, prepend=-1) != 0)
    return np.append(np.flatnonzero(opens_group), len(users))
