"""STAMP, after Liu, Zeng, Mokhosi and Zhang (2018). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Linear, Table
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.packed import additive, prefixes
from seqrec_cli.nn.recipes import SEARCH_SPACE, network_recipe, paper_preset, pass_through
from seqrec_cli.nn.settings import Settings, setting


@dataclass(frozen=True)
class StampSettings(Settings):
    window: int = setting(20, "Maximum sequence length", 1, 2000)
    dropout: float = setting(0.4, "Dropout of item embeddings", 0, 0.95)


@register
class Stamp(Model):
    """Attention over the history, led by the last item, and multiplied with that item."""

    name = "stamp"
    settings_class = StampSettings
    settings: StampSettings
    search_space: ClassVar = {**SEARCH_SPACE, "window": (10, 20, 50)}

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return network_recipe(stats)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        return paper_preset(width=100, window=50, dropout=0.0, batch_size=512, learning_rate=0.005)

    def __init__(self, dataset: Dataset, settings: StampSettings) -> None:
        super().__init__(dataset, settings)
        width = settings.width
        self.causal_window = settings.window
        self.items = Table(dataset.item_ids, width)
        self.from_context = Linear(2 * width, width)
        self.from_each = Linear(width, width, bias=False)
        self.attention = nn.Parameter(torch.randn(width) * 0.05)
        self.general = Linear(width, width)
        self.current = Linear(width, width)
        self.dropout = Dropout(settings.dropout)
        pass_through(self.general, self.current)
        # This layer's output multiplies the last item's vector, so it must not start near zero.
        nn.init.ones_(self.general.bias)

    def encode(self, histories: Histories) -> Tensor:
        windows, newest = histories.causal(self.settings.window)
        events = self.dropout(self.items(histories.items(windows)))
        last = events.index_select(0, newest)
        past = prefixes(windows, newest, self.settings.window)
        context = self.from_context(torch.cat([last, past.mean(events, past.positions)], 1))
        weights = additive(past, context, self.from_each(events), self.attention)
        memory = past.pool(events, weights, past.positions)
        return self.general(memory).tanh() * self.current(last).tanh()

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.items(items)
