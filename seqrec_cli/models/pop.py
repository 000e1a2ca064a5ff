from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.model import Model
from seqrec_cli.nn.settings import Settings


@register
class Pop(Model):
    """The most frequent training items, for everyone: the popularity baseline."""

    name = "pop"
    is_trained = False
    search_space: ClassVar = {}
    log_counts: Tensor

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        log_counts = torch.from_numpy(np.log1p(dataset.training_counts)).float()
        self.register_buffer("log_counts", log_counts, persistent=False)

    def encode(self, histories: Histories) -> Tensor:
        return self.log_counts.new_ones(len(histories), 1)

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.log_counts[items, None]
