"""AttRec, after Zhang, Tay, Yao and Sun (2018). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Linear, Table, with_bias
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.packed import Attention
from seqrec_cli.nn.recipes import SEARCH_SPACE, paper_preset, short_recipe
from seqrec_cli.nn.settings import Between, Settings, setting


@dataclass(frozen=True)
class AttRecSettings(Settings):
    window: int = setting(3, "Most events in the short term", 1, 200)
    long_share: float = setting(
        0.3, "Weight of the long term (the user) against the short term", 0, 1
    )
    dropout: float = setting(0.3, "Dropout of the user's and the items' embeddings", 0, 0.95)


@register
class AttRec(Model):
    """Items near both the user's point and a self-attentive mean of the last few items."""

    name = "attrec"
    settings_class = AttRecSettings
    settings: AttRecSettings
    search_space: ClassVar = {
        **SEARCH_SPACE,
        "window": (2, 3, 5, 8),
        "long_share": Between(0.0, 0.6),
    }
    needs_user_id = True
    time_signals: Tensor

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return short_recipe(stats, cosine=False, temperature=0.2, weight_decay=0.1)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        # The hinge's margin is 1 after dividing by the temperature, so 0.5 before.
        return paper_preset(
            loss="hinge",
            temperature=0.5,
            width=100,
            window=5 if stats.mean_history > 50 else 3,
            long_share=0.3,
            dropout=0.0,
            batch_size=1000,
        )

    def __init__(self, dataset: Dataset, settings: AttRecSettings) -> None:
        super().__init__(dataset, settings)
        width = settings.width
        self.users = Table(dataset.user_ids, width)
        self.long_items = Table(dataset.item_ids, width)
        self.short_items = Table(dataset.item_ids, width)
        self.projection = Linear(width, width, bias=False)
        self.dropout = Dropout(settings.dropout)
        self.register_buffer("time_signals", _sinusoids(settings.window, width), persistent=False)

    def encode(self, histories: Histories) -> Tensor:
        windows = histories.recent(self.settings.window)
        events = self.dropout(_in_unit_ball(self.short_items(histories.items(windows))))
        keys = self.projection(events + self.time_signals.index_select(0, windows.ages)).relu()
        intent = windows.mean(Attention(windows, to_itself=False)(keys, keys, events))
        users = self.dropout(_in_unit_ball(self.users(histories.users)))
        share = self.settings.long_share
        return with_bias(torch.cat([2 * share * users, 2 * (1 - share) * intent], 1))

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        """-|q - v|² is 2 q·v - |v|², less a term that is the same for all items."""
        long, short = _in_unit_ball(self.long_items(items)), _in_unit_ball(self.short_items(items))
        bias = -short.square().lerp(long.square(), self.settings.long_share).sum(1, keepdim=True)
        return with_bias(torch.cat([long, short], 1), bias)


def _in_unit_ball(vectors: Tensor) -> Tensor:
    return vectors * vectors.square().sum(1, keepdim=True).clamp(min=1).rsqrt()


def _sinusoids(count: int, width: int) -> Tensor:
    columns = torch.arange(width)
    angles = torch.arange(count)[:, None] / 10_000 ** (columns // 2 * 2 / width)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())
