"""Caser, after Tang and Wang (2018). See docs/baselines.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqrec_cli import kernels
from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Dropout, Linear, Table, with_bias
from seqrec_cli.nn.model import DatasetStats, Model, Values
from seqrec_cli.nn.packed import maximum, prefixes
from seqrec_cli.nn.recipes import SEARCH_SPACE, network_recipe, paper_preset, pass_through
from seqrec_cli.nn.settings import Settings, setting
from seqrec_cli.nn.windows import Windows

_LAGS_PER_PRODUCT = 8
_SHORTEST_SHARED_WINDOW = 20


@dataclass(frozen=True)
class CaserSettings(Settings):
    window: int = setting(
        5, "Maximum sequence length, and the height of the tallest filter", 1, 200
    )
    horizontal: int = setting(16, "Horizontal filters of each height", 1, 256)
    vertical: int = setting(4, "Vertical filters", 1, 64)
    dropout: float = setting(0.5, "Dropout of the filters' outputs", 0, 0.95)
    rectified: bool = setting(False, "Apply a ReLU to the fully connected layer")
    user_vector: bool = setting(False, "Concatenate a user embedding to the query")
    tied: bool = setting(True, "Tie the input and output item embeddings")


class HorizontalFilters(nn.Module):
    """Convolutions of every height up to the window's, each max-pooled over the window."""

    heights: Tensor

    def __init__(self, window: int, width: int, count: int) -> None:
        super().__init__()
        self.window, self.count = window, count
        heights = torch.arange(1, window + 1).repeat_interleave(count)
        self.register_buffer("heights", heights, persistent=False)
        self.bias = nn.Parameter(torch.zeros(len(heights)))
        # Each tensor covers a few steps back, for only the filters tall enough to reach them.
        self.weights = nn.ParameterList()
        for first in range(0, window, _LAGS_PER_PRODUCT):
            taller = heights[first * count :]
            weight = torch.empty(len(taller), min(_LAGS_PER_PRODUCT, window - first), width)
            self.weights.append(weight.uniform_(-1, 1) * (taller[:, None, None] * width) ** -0.5)

    def forward(self, events: Tensor, windows: Windows, past: Windows) -> Tensor:
        responses = self._responses(events, windows).index_select(0, past.positions)
        overhangs = past.ages[:, None] + self.heights > self.window
        peaks = maximum(past, responses.masked_fill_(overhangs, -torch.inf))
        # A filter that fits wholly in a short history's zero padding also has a response of 0.
        fits_before = past.lengths[:, None] + self.heights <= self.window
        return (torch.where(fits_before, peaks.relu(), peaks) + self.bias).relu()

    def _responses(self, events: Tensor, windows: Windows) -> Tensor:
        """Per token: each filter's response when it ends there. Zeros precede a window."""
        padded = functional.pad(events, (0, 0, 1, 0))
        tokens = torch.arange(len(events), device=events.device)
        responses = events.new_zeros(len(events), len(self.heights))
        for index, weight in enumerate(self.weights):
            first = index * _LAGS_PER_PRODUCT
            if windows.live is None:
                tokens = tokens[windows.steps[tokens] >= first]
                if not len(tokens):
                    break
            lags = torch.arange(first, first + weight.shape[1], device=events.device)
            rows = (tokens[:, None] + 1 - lags) * (lags <= windows.steps[tokens, None])
            inputs = padded.index_select(0, rows.flatten()).view(len(tokens), -1)
            reaches = lags < self.heights[first * self.count :, None]
            part = kernels.linear(inputs, (weight * reaches[:, :, None]).flatten(1))
            responses = responses.index_add(
                0, tokens, functional.pad(part, (first * self.count, 0))
            )
        return responses


@register
class Caser(Model):
    """Horizontal and vertical convolutions over the last few items, joined with the user."""

    name = "caser"
    settings_class = CaserSettings
    settings: CaserSettings
    search_space: ClassVar = {
        **SEARCH_SPACE,
        "window": (3, 5, 8),
        "horizontal": (8, 16, 32),
        "vertical": (1, 2, 4, 8),
    }

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        return network_recipe(stats)

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        return paper_preset(
            loss="bce",
            negatives=3,
            width=50,
            window=5,
            horizontal=16,
            vertical=4,
            dropout=0.5,
            rectified=True,
            user_vector=True,
            tied=False,
            weight_decay=1e-6,
            batch_size=512,
        )

    def __init__(self, dataset: Dataset, settings: CaserSettings) -> None:
        super().__init__(dataset, settings)
        width, window = settings.width, settings.window
        # Each query sees at least half of a shared window, so twice the length is enough.
        self.causal_window = max(2 * window, _SHORTEST_SHARED_WINDOW)
        self.needs_user_id = settings.user_vector
        self.items = Table(dataset.item_ids, width)
        self.users = Table(dataset.user_ids, width) if settings.user_vector else None
        self.horizontal = HorizontalFilters(window, width, settings.horizontal)
        self.vertical = nn.Parameter(torch.randn(settings.vertical, window) * window**-0.5)
        self.hidden = Linear(window * settings.horizontal + settings.vertical * width, width)
        self.dropout = Dropout(settings.dropout)
        joined_width = 2 * width if settings.user_vector else width
        if settings.tied:
            self.output = Linear(joined_width, width)
            # Initialise the query as a mean of the window that favours its newest items.
            self.vertical.detach()[0] = 0.6 ** torch.arange(window)
            pass_through(self.hidden, self.output)
        else:
            self.targets = Table(dataset.item_ids, joined_width + 1)

    def encode(self, histories: Histories) -> Tensor:
        settings = self.settings
        shared = None if histories.groups is None else self.causal_window
        windows, newest = histories.causal(shared or settings.window)
        events = self.items(histories.items(windows))
        past = prefixes(windows, newest, settings.window)
        features = [
            past.pool(events, weights, past.positions)
            for weights in self.vertical.index_select(1, past.ages)
        ]
        features.append(self.horizontal(events, windows, past))
        queries = self.hidden(self.dropout(torch.cat(features, 1)))
        if settings.rectified:
            queries = queries.relu()
        if self.users is not None:
            queries = torch.cat([queries, self.users(histories.users)], 1)
        return self.output(queries) if settings.tied else with_bias(queries)

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        return self.items(items) if self.settings.tied else self.targets(items)
