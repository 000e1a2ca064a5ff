"""TRec, after Tao, Wang, Yao, Li and Yu (arXiv 2009.05183). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.ragged import offsets_of, owners_of
from seqrec_cli.errors import InputError
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Linear, Table, dropout
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.packed import Attention, maximum
from seqrec_cli.nn.recipes import SEARCH_SPACE, paper_preset, short_recipe
from seqrec_cli.nn.settings import Between, Settings, setting
from seqrec_cli.nn.windows import Windows


@dataclass(frozen=True)
class TrecSettings(Settings):
    window: int = setting(3, "Items in a user's short term (p)", 1, 200)
    trend_window: int = setting(5, "Users in an item's trend (q)", 1, 200)
    long_share: float = setting(0.15, "Weight of the user's long term against the short", 0, 1)
    long_trend: float = setting(0.1, "The trend's weight in the long-term score", 0, 1)
    short_trend: float = setting(0.1, "The trend's weight in the short-term score", 0, 1)
    dropout: float = setting(0.3, "Dropout of the query", 0, 0.95)
    self_attention: bool = setting(True, "Attend within the short term and the trend (off: -SA)")
    trend: bool = setting(True, "Use the trends of items (off: -Trend)")
    short_term: bool = setting(True, "Use the user's short term (off: -Short)")
    aggregation: Literal["mean", "max"] = setting(
        "mean", "How a window becomes one vector (max: Max)"
    )


class Audiences(nn.Module):
    """Each item's training users, in the order in which they came."""

    users: Tensor
    offsets: Tensor
    moments: Tensor
    stamps: Tensor

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        assert dataset.times is not None
        events = dataset.training_events()
        moments, ranks = np.unique(dataset.times[events], return_inverse=True)
        # Sorted by item, then time: one binary search finds an item's events before any time.
        stamps = dataset.items[events].astype(np.int64) * len(moments) + ranks
        order = np.argsort(stamps, kind="stable")
        arrays = {
            "users": owners_of(dataset.split.train_ends - dataset.offsets[:-1])[order],
            "offsets": offsets_of(dataset.training_counts),
            "moments": moments,
            "stamps": stamps[order],
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.as_tensor(array), persistent=False)

    def forward(
        self, items: Tensor, as_of: Tensor | None, most: int, fixed_shapes: bool
    ) -> tuple[Windows, Tensor]:
        """A window per item over its last users strictly before `as_of`, and each token's user."""
        ends = self.offsets[items + 1]
        if as_of is not None:
            ranks = torch.searchsorted(self.moments, as_of.contiguous())
            ends = torch.searchsorted(self.stamps, items * len(self.moments) + ranks)
        starts = torch.maximum(self.offsets[items], ends - most)
        windows = Windows.over(starts, ends, most if fixed_shapes else None)
        return windows, self.users.index_select(0, windows.positions)


class Summary(nn.Module):
    """Self-attention within each window, then one vector for it; zeros if it is empty."""

    def __init__(self, settings: TrecSettings) -> None:
        super().__init__()
        self.aggregation = settings.aggregation
        width = settings.width
        self.projections = Linear(width, 2 * width, bias=False) if settings.self_attention else None

    def forward(self, windows: Windows, vectors: Tensor) -> Tensor:
        if self.projections is not None:
            queries, keys = self.projections(vectors).chunk(2, 1)
            vectors = Attention(windows)(queries, keys, vectors)
        return windows.mean(vectors) if self.aggregation == "mean" else maximum(windows, vectors)


@register
class Trec(Model):
    """Long- and short-term interests, matched with items and their trends (latest users)."""

    name = "trec"
    settings_class = TrecSettings
    settings: TrecSettings
    ablations: ClassVar = {
        "-SA": {"self_attention": False},
        "-Trend": {"trend": False},
        "-Short": {"short_term": False},
        "Max": {"aggregation": "max"},
    }
    search_space: ClassVar = {
        **SEARCH_SPACE,
        "window": (2, 3, 5, 10),
        "trend_window": (3, 5, 10, 20),
        "long_share": Between(0.0, 0.8),
        "long_trend": Between(0.0, 0.9),
        "short_trend": Between(0.0, 0.9),
    }
    needs_user_id = True

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return short_recipe(stats, temperature=0.1)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        shares = dict.fromkeys(("long_share", "long_trend", "short_trend"), 0.5)
        return paper_preset(
            loss="bpr",
            width=100,
            window=5,
            trend_window=5,
            weight_decay=1e-6,
            dropout=0.0,
            **shares,
        )

    def __init__(self, dataset: Dataset, settings: TrecSettings) -> None:
        super().__init__(dataset, settings)
        if dataset.times is None:
            raise InputError(
                f"trec needs to know who chose each item last, and the dataset {dataset.name} has "
                "no times. Prepare a log with a time column, or train another model."
            )
        self.users = Table(dataset.user_ids, settings.width)
        self.items = Table(dataset.item_ids, settings.width)
        if settings.short_term:
            self.taste = Summary(settings)
        self.items_change = settings.trend
        if settings.trend:
            self.audiences = Audiences(dataset)
            self.trend = Summary(settings)

    def encode(self, histories: Histories) -> Tensor:
        settings = self.settings
        queries = self.users(histories.users)
        if settings.short_term:
            windows = histories.recent(settings.window)
            taste = self.taste(windows, self.items(histories.items(windows)))
            share = settings.long_share
            queries = torch.cat([share * queries, (1 - share) * taste], 1)
        return dropout(queries, settings.dropout, self.training)

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        settings = self.settings
        vectors = trends = self.items(items)
        if settings.trend:
            windows, users = self.audiences(items, as_of, settings.trend_window, not items.is_cpu)
            trends = self.trend(windows, self.users(users))
        shares = [settings.long_trend, settings.short_trend][: 1 + settings.short_term]
        return torch.cat([vectors.lerp(trends, share) for share in shares], 1)
