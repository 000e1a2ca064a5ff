"""NARM, after Li et al. (2017). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Linear, Recurrence, Table
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.packed import additive, prefixes
from seqrec_cli.nn.recipes import SEARCH_SPACE, network_recipe, paper_preset, pass_through
from seqrec_cli.nn.settings import Settings, setting


@dataclass(frozen=True)
class NarmSettings(Settings):
    window: int = setting(20, "Maximum sequence length", 1, 2000)
    hidden: int = setting(128, "Hidden size of the GRU", 1, 1024)
    dropout: float = setting(0.4, "Dropout of item embeddings", 0, 0.95)
    state_dropout: float = setting(0.4, "Dropout of the two summaries of the history", 0, 0.95)


@register
class Narm(Model):
    """A GRU whose last state attends over its earlier ones; both summaries make the query."""

    name = "narm"
    settings_class = NarmSettings
    settings: NarmSettings
    search_space: ClassVar = {**SEARCH_SPACE, "hidden": (64, 128), "window": (10, 20, 50)}

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return network_recipe(stats)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        return paper_preset(
            width=50, hidden=100, window=19, dropout=0.25, state_dropout=0.5, batch_size=512
        )

    def __init__(self, dataset: Dataset, settings: NarmSettings) -> None:
        super().__init__(dataset, settings)
        hidden = settings.hidden
        self.causal_window = settings.window
        self.items = Table(dataset.item_ids, settings.width)
        self.recurrence = Recurrence(settings.width, hidden)
        self.from_last = Linear(hidden, hidden, bias=False)
        self.from_each = Linear(hidden, hidden, bias=False)
        self.attention = nn.Parameter(torch.zeros(hidden))
        self.output = Linear(2 * hidden, settings.width, bias=False)
        self.dropout = Dropout(settings.dropout)
        self.state_dropout = Dropout(settings.state_dropout)
        pass_through(self.recurrence.inputs, part=2, parts=3)
        pass_through(self.output)

    def encode(self, histories: Histories) -> Tensor:
        windows, newest = histories.causal(self.settings.window)
        events = self.items(histories.items(windows))
        states = self.recurrence(self.dropout(events), windows)
        last = states.index_select(0, newest)
        past = prefixes(windows, newest, self.settings.window)
        weights = additive(past, self.from_last(last), self.from_each(states), self.attention)
        local = past.pool(states, weights, past.positions)
        return self.output(self.state_dropout(torch.cat([last, local], 1)))

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.items(items)
