"""GRU4Rec, after Hidasi et al. (2016). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Linear, Recurrence, Table
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.recipes import SEARCH_SPACE, network_recipe, paper_preset, pass_through
from seqrec_cli.nn.settings import Settings, setting


@dataclass(frozen=True)
class Gru4RecSettings(Settings):
    window: int = setting(50, "Maximum sequence length", 1, 2000)
    hidden: int = setting(128, "Hidden size of the GRU", 1, 1024)
    layers: int = setting(1, "Recurrent layers", 1, 8)
    dropout: float = setting(0.4, "Dropout of item embeddings and recurrent states", 0, 0.95)


@register
class Gru4Rec(Model):
    """A GRU over the history, whose last state is the query."""

    name = "gru4rec"
    settings_class = Gru4RecSettings
    settings: Gru4RecSettings
    search_space: ClassVar = {**SEARCH_SPACE, "hidden": (64, 128, 256), "layers": (1, 2)}

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return network_recipe(stats)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        return paper_preset(loss="bpr", width=100, hidden=100, dropout=0.2)

    def __init__(self, dataset: Dataset, settings: Gru4RecSettings) -> None:
        super().__init__(dataset, settings)
        self.causal_window = settings.window
        self.items = Table(dataset.item_ids, settings.width)
        input_widths = [settings.width] + [settings.hidden] * (settings.layers - 1)
        layers = [Recurrence(each, settings.hidden) for each in input_widths]
        self.layers = nn.ModuleList(layers)
        self.output = Linear(settings.hidden, settings.width)
        self.dropout = Dropout(settings.dropout)
        pass_through(*(layer.inputs for layer in layers), part=2, parts=3)
        pass_through(self.output)

    def encode(self, histories: Histories) -> Tensor:
        windows, newest = histories.causal(self.settings.window)
        states = self.items(histories.items(windows))
        for layer in self.layers:
            states = layer(self.dropout(states), windows)
        return self.output(self.dropout(states.index_select(0, newest)))

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.items(items)
