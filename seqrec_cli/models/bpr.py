"""Matrix factorisation, after Rendle et al. (2009). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Table
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.recipes import SEARCH_SPACE, paper_preset, short_recipe
from seqrec_cli.nn.settings import Settings, setting


@dataclass(frozen=True)
class BprSettings(Settings):
    dropout: float = setting(0.2, "Dropout of the user's embedding", 0, 0.95)


@register
class Bpr(Model):
    """Matrix factorisation: an embedding per user and per item. It ignores event order."""

    name = "bpr"
    settings_class = BprSettings
    settings: BprSettings
    search_space: ClassVar = SEARCH_SPACE
    needs_user_id = True
    reads_history = False

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return short_recipe(stats, temperature=0.12, weight_decay=0.1)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        return paper_preset(loss="bpr", weight_decay=1e-6, dropout=0.0)

    def __init__(self, dataset: Dataset, settings: BprSettings) -> None:
        super().__init__(dataset, settings)
        self.users = Table(dataset.user_ids, settings.width)
        self.items = Table(dataset.item_ids, settings.width)
        self.dropout = Dropout(settings.dropout)

    def encode(self, histories: Histories) -> Tensor:
        return self.dropout(self.users(histories.users))

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.items(items)
