"""A batch's loss. Nothing here copies a value to the host, so a CUDA graph can replay it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqrec_cli import kernels
from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.ragged import owners_of
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.nn.model import Model
from seqrec_cli.training.batches import Batch


class UnseenItems:
    """Uniform negatives among the items that a user has no training event with; no rejection."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.item_count = dataset.item_count
        users = owners_of(dataset.split.train_ends - dataset.offsets[:-1])
        seen = np.unique(users * self.item_count + dataset.items[dataset.training_events()])
        offsets = np.searchsorted(seen, np.arange(dataset.user_count + 1) * self.item_count)
        # Unseen items before a seen one = its number - the count of seen items before it.
        unseen_below = seen - (np.arange(len(seen)) - offsets[seen // self.item_count])
        self.offsets = torch.as_tensor(offsets, device=device)
        self.unseen_below = torch.as_tensor(unseen_below, device=device)

    def draw(self, users: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Items (users, count), and whether each user has any unseen item at all."""
        starts = self.offsets[users, None]
        unseen = self.item_count - (self.offsets[users + 1, None] - starts)
        draws = torch.randint(1 << 62, (len(users), count), device=users.device) % unseen.clamp(
            min=1
        )
        places = users[:, None] * self.item_count + draws
        skipped = torch.searchsorted(self.unseen_below, places, right=True) - starts
        return (draws + skipped).clamp(max=self.item_count - 1), unseen > 0


class Objective(nn.Module):
    def __init__(self, model: Model, dataset: Dataset, log: Log) -> None:
        super().__init__()
        self.model, self.settings, self.log = model, model.settings, log
        device = log.items.device
        self.fixed_shapes = device.type != "cpu"
        if self.settings.loss == "softmax":
            self.catalogue = torch.arange(dataset.item_count, device=device)
        elif self.settings.loss == "sampled":
            weights = (dataset.training_counts + 1.0) ** self.settings.popularity_power
            self.cumulative = torch.as_tensor(
                np.cumsum(weights / weights.sum())[:-1], device=device
            )
            self.log_weights = torch.as_tensor(np.log(weights), device=device).float()
        else:
            self.unseen = UnseenItems(dataset, device)

    def forward(self, batch: Batch) -> Tensor:
        users, starts, ends, events, groups = batch.columns
        shared = groups if batch.group_count else None
        histories = Histories(
            self.log, users, starts, ends, shared, batch.group_count, self.fixed_shapes
        )
        queries = self.model.queries(histories)
        targets = self.log.items[events].long()
        times = None if self.log.times is None else self.log.times[events]
        if self.settings.loss == "softmax":
            return self._softmax(queries, targets, times)
        if self.settings.loss == "sampled":
            return self._sampled(queries, targets, times)
        return self._pairwise(queries, targets, times, users)

    def _shared_keys(self, items: Tensor, times: Tensor | None) -> Tensor:
        """Item vectors for the whole batch, as of its earliest time: none may see the future."""
        return self.model.keys(items, None if times is None else times.min().expand(len(items)))

    def _softmax(self, queries: Tensor, targets: Tensor, times: Tensor | None) -> Tensor:
        keys = self._shared_keys(self.catalogue, times)
        loss = kernels.cross_entropy(queries, keys, targets)
        if not self.settings.label_smoothing:
            return loss
        margins = (queries * (keys.index_select(0, targets) - keys.mean(0))).sum(1)
        return loss + self.settings.label_smoothing * margins.mean()

    def _sampled(self, queries: Tensor, targets: Tensor, times: Tensor | None) -> Tensor:
        """Sampled softmax over the target and shared negatives, with the logQ correction."""
        count = self.settings.negatives
        chances = torch.rand(count, dtype=torch.float64, device=targets.device)
        negatives = torch.searchsorted(self.cumulative, chances)
        keys = self._shared_keys(torch.cat([targets, negatives]), times)
        target_keys, negative_keys = keys.split([len(targets), count])
        positive = (queries * target_keys).sum(1) - self.log_weights[targets]
        logits = kernels.linear(queries, negative_keys, -self.log_weights[negatives])
        others = logits.masked_fill(negatives == targets[:, None], -1e4).logsumexp(1)
        mean_logit = queries @ negative_keys.mean(0) - self.log_weights[negatives].mean()
        smoothed = torch.lerp(positive, mean_logit, self.settings.label_smoothing)
        return (torch.logaddexp(positive, others) - smoothed).mean()

    def _pairwise(
        self, queries: Tensor, targets: Tensor, times: Tensor | None, users: Tensor
    ) -> Tensor:
        negatives, has_unseen = self.unseen.draw(users, self.settings.negatives)
        items = torch.cat([targets[:, None], negatives], 1)
        as_of = None if times is None else times[:, None].expand_as(items).flatten()
        keys = self.model.keys(items.flatten(), as_of).view(*items.shape, -1)
        positive, negative = (keys * queries[:, None]).sum(2).split([1, negatives.shape[1]], 1)
        if self.settings.loss == "bpr":
            return (functional.softplus(negative - positive) * has_unseen).mean()
        if self.settings.loss == "hinge":
            return ((1 + negative - positive).relu() * has_unseen).mean()
        losses = functional.softplus(-positive) + functional.softplus(negative) * has_unseen
        return losses.mean()
