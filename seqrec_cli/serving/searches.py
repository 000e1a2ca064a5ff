"""The two lists that need no history: popular items, and items like another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.kernels import ItemIndex, SparseRows


@dataclass(frozen=True)
class ItemSearches:
    """Each index is made on first use."""

    index: ItemIndex
    dataset: Dataset

    def popular(self, k: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        """The items with the most training events, scored as log(1 + events)."""
        return self._log_counts.topn(self.index.items.new_ones(1, 1), k, None, allowed)

    def similar(self, item: int, k: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        vectors = self._directions.items
        offsets, columns = (torch.tensor(each, device=vectors.device) for each in ([0, 1], [item]))
        itself = SparseRows(offsets, columns, vectors.new_full((1,), -torch.inf))
        return self._directions.topn(vectors[item : item + 1], k, itself, allowed)

    @cached_property
    def _log_counts(self) -> ItemIndex:
        log_counts = np.zeros((len(self.index), 1), np.float32)
        log_counts[: self.dataset.item_count, 0] = np.log1p(self.dataset.training_counts)
        return ItemIndex(torch.as_tensor(log_counts, device=self.index.items.device))

    @cached_property
    def _directions(self) -> ItemIndex:
        norms = torch.linalg.vector_norm(self.index.items, dim=1)
        if torch.allclose(norms, torch.ones_like(norms), rtol=1e-5):
            return self.index
        return ItemIndex(functional.normalize(self.index.items))
