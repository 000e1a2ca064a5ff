"""What every model is: histories to query vectors, and items to item vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError, unknown
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Linear, Recurrence, Table
from seqrec_cli.nn.settings import SCORER_SETTINGS, Between, Settings

Values = Mapping[str, Any]


@dataclass(frozen=True)
class DatasetStats:
    """All that a default may depend on. It is measured on training events."""

    users: int
    items: int
    events: int
    has_sessions: bool
    has_attributes: bool
    has_baskets: bool

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        lengths = without_outliers(dataset.split.train_ends - dataset.offsets[:-1])
        return cls(
            users=max(int(np.count_nonzero(lengths)), 1),
            items=dataset.item_count,
            events=max(int(lengths.sum()), 1),
            has_sessions=dataset.session_ages is not None,
            has_attributes=bool(dataset.item_fields),
            has_baskets=dataset.split.kind == "basket" and _has_full_baskets(dataset),
        )

    @property
    def mean_history(self) -> float:
        return self.events / self.users

    @property
    def batch_size(self) -> int:
        """One that gives an epoch about a hundred steps, up to a size that fills the processor."""
        return min(max(self.events // 100 // 64 * 64, 64), 1024)


def _has_full_baskets(dataset: Dataset) -> bool:
    """Whether a third of training events follow another of their basket. Orders may be single."""
    keys, events = dataset.basket_keys, dataset.training_events()
    return keys is not None and 3 * int((np.diff(keys[events]) == 0).sum()) >= len(events)


def without_outliers(counts: Array) -> Array:
    """A count per user, capped at ten times the 99th percentile so that no crawler dominates."""
    if not counts.any():
        return counts
    return counts.clip(max=10 * np.quantile(counts[counts > 0], 0.99, method="lower"))


@dataclass(frozen=True)
class AttentionReport:
    """How a model weighed the events of one history, oldest first. Explanations show it."""

    items: list[int]
    weights: Mapping[str, Sequence[float | None]]  # by a name for each attention; None if unused
    # Per event: the weight of its id, then of each attribute that `Model.field_names` lists.
    field_weights: Tensor


class Model(nn.Module):
    """A model scores item i for a history as `encode(history) · item_vectors(i)`.

    A subclass defines those two methods. Its docstring's first line describes it to users.
    """

    name: ClassVar[str]
    settings_class: ClassVar[type[Settings]] = Settings
    # Named changes of settings for `bench --ablate`, and what `tune` may vary.
    ablations: ClassVar[Mapping[str, Values]] = {}
    search_space: ClassVar[Mapping[str, Between | tuple[Any, ...]]] = {
        "learning_rate": Between(3e-4, 2e-2, log=True),
        "width": (32, 64, 128),
    }
    is_trained: ClassVar[bool] = True
    # False lets each user's first event, which has no history, be a training example too.
    reads_history: ClassVar[bool] = True

    # Whether `encode` reads the user's own vector, and so cannot serve a visitor.
    needs_user_id = False
    # Cold start: whether it can score an item with no trained id from `dataset.item_fields` alone.
    takes_new_items = False
    # The item attributes that it reads.
    field_names: Sequence[str] = ()
    # The n of `histories.causal(n)`, if `encode` calls it. A user's examples then share a window.
    causal_window: int | None = None
    # Whether `item_vectors` reads `as_of`. Examples that share items are then batched by time.
    items_change = False
    # A warning to print once, when training starts.
    note: str | None = None

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        """Statistics may come from the events before `dataset.split.train_ends` alone."""
        super().__init__()
        self.settings = settings

    def encode(self, histories: Histories) -> Tensor:
        """A query vector per history."""
        raise NotImplementedError

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        """A vector per item. In training, `as_of` is a time per item: nothing later may count."""
        raise NotImplementedError

    def prepare_for_scoring(self) -> None:
        """Called before scoring, once the weights no longer change: the place to precompute."""
        for module in self.modules():
            if isinstance(module, Linear | Recurrence):
                module.prepare_for_scoring()
            # As plain attributes these skip nn.Module.__getattr__, which slows single requests.
            vars(module).update(module.named_parameters(recurse=False))
            vars(module).update(module.named_children())

    def attention_over(self, history: Histories) -> AttentionReport | None:
        """For explanations, if the model attends over past events."""
        return None

    def field_shares(self, query: Tensor, items: Tensor) -> Tensor | None:
        """For explanations, per item: the share of its score from its id, then each attribute."""
        return None

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        """The settings in which this model differs from the class's own, for data like this."""
        return {}

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        """Named changes to the defaults."""
        return {}

    @classmethod
    def resolve(cls, stats: DatasetStats, preset: str | None, changes: Values) -> Settings:
        """The defaults, then the preset, then the user's changes."""
        presets = {"default": {}, **cls.presets(stats)}
        if preset is not None and preset not in presets:
            raise unknown(f"{cls.name} preset", preset, presets)
        values = {**cls.defaults(stats), **presets[preset or "default"]}
        usual, settings = (
            cls.settings_class.parse(each) for each in (values, values | {**changes})
        )
        if "negatives" not in changes and settings.is_pairwise != usual.is_pairwise:
            # `negatives` is per example in a pairwise loss, and per batch otherwise.
            settings = replace(settings, negatives=1 if settings.is_pairwise else 512)
        if not cls.is_trained and (idle := sorted({*changes} - {*SCORER_SETTINGS, "epochs"})):
            raise InputError(
                f"{cls.name} learns no weights, so {idle[0]} would change nothing. "
                f"It takes: {', '.join(SCORER_SETTINGS)}."
            )
        return settings

    def tables(self) -> dict[str, Table]:
        return {name: each for name, each in self.named_modules() if isinstance(each, Table)}

    def queries(self, histories: Histories) -> Tensor:
        """`encode`, scaled as the loss and the scorer both use it."""
        return self._scaled(self.encode(histories)) / self.settings.temperature

    def keys(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        """`item_vectors`, scaled as the loss and the scorer both use them."""
        return self._scaled(self.item_vectors(items, as_of))

    def _scaled(self, vectors: Tensor) -> Tensor:
        if not self.settings.cosine:
            return vectors
        return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-12).rsqrt()
