"""FPMC, after Rendle, Freudenthaler and Schmidt-Thieme (2010). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Table
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.recipes import SEARCH_SPACE, paper_preset, short_recipe
from seqrec_cli.nn.settings import Settings, setting


@dataclass(frozen=True)
class FpmcSettings(Settings):
    window: int = setting(1, "Newest events that stand for the last basket", 1, 1000)
    dropout: float = setting(0.5, "Dropout of the user's and the basket's embeddings", 0, 0.95)


@register
class Fpmc(Model):
    """Matrix factorisation plus a factorised Markov chain from the last item to the next."""

    name = "fpmc"
    settings_class = FpmcSettings
    settings: FpmcSettings
    search_space: ClassVar = {**SEARCH_SPACE, "window": (1, 2, 3, 5)}
    needs_user_id = True

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return short_recipe(stats)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        return paper_preset(loss="bpr", weight_decay=1e-6, window=1, dropout=0.0)

    def __init__(self, dataset: Dataset, settings: FpmcSettings) -> None:
        super().__init__(dataset, settings)
        self.users = Table(dataset.user_ids, settings.width)
        self.previous = Table(dataset.item_ids, settings.width)
        # One half is dotted with the user's embedding, the other with the previous items'.
        self.next = Table(dataset.item_ids, 2 * settings.width)
        self.dropout = Dropout(settings.dropout)

    def encode(self, histories: Histories) -> Tensor:
        windows = histories.recent(self.settings.window)
        basket = windows.mean(self.previous(histories.items(windows)))
        return self.dropout(torch.cat([self.users(histories.users), basket], 1))

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.next(items)
