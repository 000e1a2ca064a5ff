"""SASRec, after Kang and McAuley (2018). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.errors import InputError
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Linear, Table
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.packed import Attention
from seqrec_cli.nn.recipes import SEARCH_SPACE, network_recipe, paper_preset, pass_through
from seqrec_cli.nn.settings import Settings, setting


@dataclass(frozen=True)
class SasRecSettings(Settings):
    window: int = setting(50, "Maximum sequence length", 1, 2000)
    layers: int = setting(1, "Blocks of self-attention", 1, 12)
    heads: int = setting(2, "Attention heads; they must divide the width", 1, 64)
    expansion: int = setting(1, "Size of the feed-forward layer, as a multiple of width", 1, 16)
    positions: bool = setting(False, "Add learned position embeddings")
    recency: float = setting(0.3, "Attention logits fall by this much per step back", 0, 10)
    dropout: float = setting(0.4, "Dropout of embeddings and of each layer's output", 0, 0.95)
    attention_dropout: float = setting(0.2, "Dropout of attention weights", 0, 0.95)

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(
                f"A width of {self.width} cannot be split among {self.heads} heads. "
                "Choose a width that is a multiple of heads."
            )


class Block(nn.Module):
    def __init__(self, settings: SasRecSettings) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.projections = Linear(width, 3 * width)
        self.merge = Linear(width, width)
        inner = settings.expansion * width
        self.feed_forward = nn.Sequential(Linear(width, inner), nn.ReLU(), Linear(inner, width))
        self.dropout = Dropout(settings.dropout)
        pass_through(self.projections, part=2, parts=3)
        pass_through(self.merge)
        for weight in self.feed_forward[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, states: Tensor, attention: Attention) -> Tensor:
        queries, keys, values = self.projections(self.attention_norm(states)).chunk(3, 1)
        rate = self.settings.attention_dropout if self.training else 0.0
        attended = attention(queries, keys, values, self.settings.heads, rate)
        states = states + self.dropout(self.merge(attended))
        return states + self.dropout(self.feed_forward(self.feed_norm(states)))


@register
class SasRec(Model):
    """A causal Transformer over the history, whose last state is the query."""

    name = "sasrec"
    settings_class = SasRecSettings
    settings: SasRecSettings
    search_space: ClassVar = {**SEARCH_SPACE, "layers": (1, 2, 3), "heads": (1, 2)}

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return network_recipe(stats, epochs=8)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        is_dense = stats.mean_history > 100
        dropout = 0.2 if is_dense else 0.5
        return paper_preset(
            loss="bce",
            width=50,
            layers=2,
            heads=1,
            positions=True,
            recency=0.0,
            window=200 if is_dense else 50,
            dropout=dropout,
            attention_dropout=dropout,
            # The paper's batch is 128 histories.
            batch_size=min(int(128 * stats.mean_history), 4096),
            patience=20,
        )

    def __init__(self, dataset: Dataset, settings: SasRecSettings) -> None:
        super().__init__(dataset, settings)
        self.causal_window = settings.window
        self.items = Table(dataset.item_ids, settings.width)
        if settings.positions:
            self.positions = nn.Parameter(torch.randn(settings.window, settings.width) * 0.02)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))
        self.input_norm, self.output_norm = (nn.LayerNorm(settings.width) for _ in range(2))
        self.dropout = Dropout(settings.dropout)

    def encode(self, histories: Histories) -> Tensor:
        windows, newest = histories.causal(self.settings.window)
        events = self.items(histories.items(windows))
        if self.settings.positions:
            events = events + self.positions.index_select(0, windows.steps)
        states = self.dropout(self.input_norm(events))
        attention = Attention(windows, causal=True, recency=self.settings.recency)
        for block in self.blocks:
            states = block(states, attention)
        return self.output_norm(states.index_select(0, newest))

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.items(items)
