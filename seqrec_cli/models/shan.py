"""SHAN, after Ying et al. (2018). See docs/baselines.md."""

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
from seqrec_cli.nn.packed import prefixes
from seqrec_cli.nn.recipes import SEARCH_SPACE, paper_preset, short_recipe
from seqrec_cli.nn.settings import Settings, setting


@dataclass(frozen=True)
class ShanSettings(Settings):
    window: int = setting(50, "Maximum sequence length, both terms together", 1, 2000)
    short_window: int = setting(2, "Most events in the short term", 1, 1000)
    sessions: bool = setting(False, "End the short term at the start of the last session")
    dropout: float = setting(0.5, "Dropout of item embeddings", 0, 0.95)


@register
class Shan(Model):
    """The user attends over older items, then over that summary and the newest items."""

    name = "shan"
    settings_class = ShanSettings
    settings: ShanSettings
    search_space: ClassVar = {**SEARCH_SPACE, "short_window": (1, 2, 3, 5)}
    needs_user_id = True

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return short_recipe(stats)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        return paper_preset(
            loss="bpr",
            width=100,
            weight_decay=1e-6,
            dropout=0.0,
            sessions=stats.has_sessions,
            short_window=25 if stats.has_sessions else 2,
        )

    def __init__(self, dataset: Dataset, settings: ShanSettings) -> None:
        super().__init__(dataset, settings)
        width = settings.width
        self.causal_window = settings.window
        self.users = Table(dataset.user_ids, width)
        self.items = Table(dataset.item_ids, width)
        self.long_layer = Linear(width, width)
        self.short_layer = Linear(width, width)
        self.dropout = Dropout(settings.dropout)

    def encode(self, histories: Histories) -> Tensor:
        settings = self.settings
        windows, newest = histories.causal(settings.window)
        events = self.dropout(self.items(histories.items(windows)))
        users = self.users(histories.users)
        # A window's user is that of any query that reads it, since they all have the same one.
        askers = newest.new_zeros(len(windows)).scatter_reduce(
            0, windows.owners[newest], torch.arange(len(newest), device=newest.device), "amax"
        )
        token_users = users.index_select(0, windows.spread(askers))
        past = prefixes(windows, newest, settings.window)
        long_logits, short_logits = (
            _affinity(layer, events, token_users).index_select(0, past.positions)
            for layer in (self.long_layer, self.short_layer)
        )
        is_short = past.ages < settings.short_window
        if settings.sessions and histories.log.session_ages is not None:
            is_short &= past.ages <= past.spread(histories.log.session_ages[histories.ends - 1])

        long_weights = past.softmax(long_logits, ~is_short)
        long_term = past.pool(events, long_weights, past.positions)
        short_weights = past.softmax(short_logits, is_short)
        short_term = past.pool(events, short_weights, past.positions)
        # The paper takes one softmax over the long-term summary and the short-term items. The
        # summary's weight in it is sigmoid(its logit - logsumexp of the items' logits), and that
        # logsumexp is their softmax-weighted mean logit plus the entropy.
        entropies = -short_weights * short_weights.clamp(min=1e-30).log()
        short_mass = past.total(short_weights * short_logits + entropies)
        long_share = (_affinity(self.short_layer, long_term, users) - short_mass).sigmoid()
        long_share = long_share * (past.total(long_weights) > 0)
        return torch.lerp(short_term, long_term, long_share[:, None])

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.items(items)


def _affinity(layer: nn.Module, vectors: Tensor, users: Tensor) -> Tensor:
    return (layer(vectors).relu() * users).sum(1)
