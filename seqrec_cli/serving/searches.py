"""The two lists that need no history: popular items, and items like another."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.kernels import ItemIndex
from seqrec_cli.nn.histories import Histories
from seqrec_cli.scoring.requests import Constraints, Requests
from seqrec_cli.scoring.scorer import Scorer, topn
from seqrec_cli.serving.audience import visitor


@dataclass(frozen=True)
class ItemSearches:
    """Each index is made on first use."""

    scorer: Scorer
    dataset: Dataset

    def popular(self, k: int, constraints: Constraints) -> tuple[Tensor, Tensor]:
        """The items with the most training events, scored as log(1 + events)."""
        return _search(self._log_counts, self._log_counts.items.new_ones(1, 1), k, constraints)

    def similar(self, item: int, k: int, constraints: Constraints) -> tuple[Tensor, Tensor]:
        others = replace(constraints, excluded=(*constraints.excluded, item))
        return _search(self._directions, self._directions.items[item : item + 1], k, others)

    @cached_property
    def _log_counts(self) -> ItemIndex:
        log_counts = np.zeros((len(self.scorer.index), 1), np.float32)
        log_counts[: self.dataset.item_count, 0] = np.log1p(self.dataset.training_counts)
        return ItemIndex(torch.as_tensor(log_counts, device=self.scorer.index.items.device))

    @cached_property
    def _directions(self) -> ItemIndex:
        index, directions = self.scorer.index, self.scorer.directions
        return index if directions is index.items else ItemIndex(directions)


def _search(
    index: ItemIndex, query: Tensor, k: int, constraints: Constraints
) -> tuple[Tensor, Tensor]:
    nobody: Histories = visitor(np.zeros(0), query.device)
    requests = Requests(nobody, [constraints])
    return topn(index, query, requests, requests.excluding(None, len(index)), k)
