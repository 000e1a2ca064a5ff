"""FLSIE, after Tang, Fan, Du, Li and Chen (DOI 10.3233/IDA-230288). See docs/models.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from seqrec_cli.data.dataset import Dataset, Texts
from seqrec_cli.errors import InputError
from seqrec_cli.models import register
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Linear, Recurrence, Table, dropout, field_vectors
from seqrec_cli.nn.model import AttentionReport, DatasetStats, Model, Values
from seqrec_cli.nn.recipes import pass_through
from seqrec_cli.nn.settings import Between, Settings, setting
from seqrec_cli.nn.windows import Windows, distinct

# Attention biases and the last event's gate need a higher learning rate than the other weights.
# Multiplying their parameters by this factor raises it by the same factor under Adam.
_BIAS_SCALE = 10.0
# The time from an event to the newest falls into buckets that double in length from one second.
_WAIT_BUCKETS = 32
# In training this share of histories is read without times, as a visitor's is.
_UNTIMED_SHARE = 0.1
# The most numbers that `prepare_for_scoring` precomputes: 128 MiB.
_LARGEST_FROZEN_TABLE = 1 << 25


@dataclass(frozen=True)
class FlsieSettings(Settings):
    short_window: int = setting(5, "Most events in the short term", 1, 1000)
    long_window: int = setting(20, "Most events read before those of the short term", 1, 2000)
    sessions: bool = setting(False, "End the short term at the start of the last session")
    dropout: float = setting(0.5, "Dropout of event vectors and recurrent states", 0, 0.95)
    id_dropout: float = setting(0.15, "Chance that an item is known by attributes alone", 0, 0.95)
    history_dropout: float = setting(0.15, "Chance that a past event is left out", 0, 0.95)
    user_vector: bool = setting(False, "Attend with a vector per user, not one for everyone")
    residual: bool = setting(
        True, "Normalise layers, and add the last event and the long term to the query"
    )
    profile: bool = setting(
        True, "With residual: add a second long term that starts unbiased by age"
    )
    times: bool = setting(True, "With residual: bias attention by how long ago an event was")
    last_gate: bool = setting(True, "With residual: learn the last event's weight in the query")
    attributes: bool = setting(True, "Use attributes of items and users (off: -Att)")
    short_term: bool = setting(True, "Use the short term (off: -S)")
    long_term: bool = setting(True, "Use the long term (off: -L)")
    guidance: bool = setting(True, "Let the long term gate the AUGRU (off: -Hb)")
    aggregation: Literal["augru", "concat"] = setting(
        "augru", "How the two terms become one query (concat: -Agg)"
    )

    def __post_init__(self) -> None:
        if not (self.short_term or self.long_term):
            raise InputError("short_term and long_term are both off. Keep at least one of them.")


@dataclass
class Encoding:
    """A batch's queries, with the attention that led to them."""

    queries: Tensor
    windows: Windows
    long_weights: Tensor | None  # per token
    profile_weights: Tensor | None  # per token
    guidance: Tensor | None  # per token of the short term


@register
class Flsie(Model):
    """Attention over attributes, long- and short-term interests, and an AUGRU that joins them."""

    name = "flsie"
    settings_class = FlsieSettings
    settings: FlsieSettings
    wait_edges: Tensor
    ablations: ClassVar = {
        "-Att": {"attributes": False},
        "-S": {"short_term": False},
        "-L": {"long_term": False},
        "-Hb": {"guidance": False},
        "-Agg": {"aggregation": "concat"},
    }
    search_space: ClassVar = {
        "learning_rate": Between(2e-3, 2e-2, log=True),
        "dropout": Between(0.1, 0.7),
        "temperature": Between(0.05, 0.2, log=True),
        "label_smoothing": Between(0.0, 0.3),
        "history_dropout": Between(0.0, 0.3),
        "width": (64, 128, 256),
        "long_window": (10, 20, 50, 100),
    }

    @classmethod
    def defaults(cls, stats: DatasetStats) -> Values:
        """docs/models.md gives the reason for each rule."""
        batch_size = stats.batch_size
        is_dense = stats.mean_history >= 30
        overfits = stats.has_baskets or not is_dense
        return {
            "width": 128 if stats.items >= 1000 else 64,
            "loss": "sampled",
            "negatives": 1024,
            "popularity_power": 0.75,
            "label_smoothing": 0.2,
            "cosine": True,
            "temperature": 0.08,
            "epochs": _epochs(stats),
            "batch_size": batch_size,
            "optimizer": "rows",
            "learning_rate": 0.005 if is_dense else 0.008,
            "schedule": "linear",
            "weight_decay": float(f"{min(0.3, 50 * batch_size / stats.events):.2g}"),
            "averaging": 0.98,
            "transitions": True,
            "ranker": "auto",
            "long_window": 50 if is_dense else 20,
            "dropout": 0.4 if overfits else 0.25,
            "history_dropout": 0.15 if overfits else 0.05,
        }

    @classmethod
    def presets(cls, stats: DatasetStats) -> Mapping[str, Values]:
        paper = {
            **vars(Settings()),
            "width": 128,
            "loss": "bpr",
            "optimizer": "adam",
            "weight_decay": 1e-6,
            "batch_size": 256,
            "epochs": 200,
            "patience": 20,
            "short_window": 50 if stats.has_sessions else 5,
            "long_window": 200,
            "sessions": stats.has_sessions,
            "dropout": 0.2,
            "id_dropout": 0.0,
            "history_dropout": 0.0,
            "user_vector": True,
            "residual": False,
            "profile": False,
            "times": False,
            "last_gate": False,
        }
        return {"paper": paper, "fast": {"epochs": max(_epochs(stats) // 2, 1), "negatives": 512}}

    def __init__(self, dataset: Dataset, settings: FlsieSettings) -> None:
        super().__init__(dataset, settings)
        width = settings.width
        self.needs_user_id = settings.user_vector
        self.ids = Table(dataset.item_ids, width)
        fields = dataset.item_fields if settings.attributes else ()
        self.fields = field_vectors(fields, width)
        # Items that are added after training have attributes and no id.
        self.item_count = len(fields[0].offsets) - 1 if fields else dataset.item_count
        self.field_names = [each.name for each in fields if len(each.codes)]
        self.frozen_items: Tensor | None = None
        self.takes_new_items = len(self.fields) > 0
        self.user_fields = field_vectors(dataset.user_fields if settings.attributes else (), width)
        self.kinds = Table(Texts.of(dataset.kind_names), width) if dataset.kind_names else None
        if settings.user_vector:
            self.user_ids = Table(dataset.user_ids, width)
            self.user_projection = Linear((1 + len(self.user_fields)) * width, width)
        else:
            self.shared_query = nn.Parameter(torch.randn(width) * 0.02)

        self.extractor = Recurrence(width, width)
        self.evolver = Recurrence(width, width)
        self.guide = Linear(width, width, bias=False)
        self.concatenation = Linear(2 * width, width)
        # The long term and the profile each have a bias by age, and one by wait.
        ages = torch.arange(settings.short_window + settings.long_window)
        biases = [-ages.log1p(), torch.zeros(len(ages))][: 1 + settings.profile]
        self.recency = nn.Parameter(torch.stack(biases) / _BIAS_SCALE)
        self.waits = nn.Parameter(torch.zeros(len(biases), _WAIT_BUCKETS))
        edges = 1_000_000 * 2 ** torch.arange(_WAIT_BUCKETS - 1)
        self.register_buffer("wait_edges", edges, persistent=False)
        self.long_projections = nn.ModuleList(Linear(width, width) for _ in biases)
        self.last_gate = nn.Parameter(torch.zeros(width))
        pass_through(self.extractor.inputs, self.evolver.inputs, part=2, parts=3)
        pass_through(*self.long_projections)
        self.event_norm, self.query_norm = (
            nn.LayerNorm(width) if settings.residual else nn.Identity() for _ in range(2)
        )

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        features, present = self._features(items, fixed_shapes=not items.is_cpu)
        return _mix(features, present / present.sum(0))

    def encode(self, histories: Histories) -> Tensor:
        return self.read(histories).queries

    def prepare_for_scoring(self) -> None:
        """Where everyone shares one attention query, attend over each item's features only once."""
        super().prepare_for_scoring()
        is_shared = not (self.settings.user_vector or self.user_fields)
        fits = self.item_count * self.settings.width <= _LARGEST_FROZEN_TABLE
        if is_shared and self.fields and fits:
            items = torch.arange(self.item_count, device=self.shared_query.device)
            blocks = [self._attend(each, self.shared_query)[0] for each in items.split(4096)]
            self.frozen_items = torch.cat(blocks)

    def field_shares(self, query: Tensor, items: Tensor) -> Tensor:
        features, present = self._features(items, fixed_shapes=False)
        products = torch.stack([feature @ query for feature in features]) * present
        return (products / products.sum(0)).nan_to_num(0, 0, 0).T

    def attention_over(self, history: Histories) -> AttentionReport:
        encoding = self.read(history)
        items = history.items(encoding.windows)
        attentions = {
            "long_term": encoding.long_weights,
            "profile": encoding.profile_weights,
            "guidance": encoding.guidance,
        }
        weights = {}
        for name, each in attentions.items():
            newest = [] if each is None else each.tolist()
            weights[name] = [None] * (len(items) - len(newest)) + newest
        field_weights = self._attend(items, self.user_vectors(history).flatten())[1]
        return AttentionReport(items.tolist(), weights, field_weights.T)

    def read(self, histories: Histories) -> Encoding:
        settings = self.settings
        windows = histories.recent(settings.short_window + settings.long_window)
        if self.training and settings.history_dropout:
            windows = windows.thinned(settings.history_dropout)
        short = windows.newest(settings.short_window, self._session_lengths(histories))

        user = self.user_vectors(histories)
        attention_query = user if user.dim() == 1 else windows.spread(user)
        events, entries = self._events(histories, windows, attention_query)

        attentions: Sequence[Tensor] = []
        pooled: Sequence[Tensor] = []
        if settings.long_term:
            logits = _rows(_dot(events, attention_query), entries)
            if settings.residual:
                logits = logits + self._biases(windows, histories.log.times)
                attentions, pooled = windows.attend(events, logits, entries)
            else:
                depth = windows.ages - windows.spread(short.lengths)
                attentions = [
                    windows.softmax(logits, (depth >= 0) & (depth < settings.long_window))
                ]
                pooled = [windows.pool(events, attentions[0], entries)]
        long_term = pooled[0] if pooled else events.new_zeros(len(histories), settings.width)

        queries, guidance = long_term, None
        if settings.short_term:
            recent = (
                short.gather(events) if entries is None else _rows(events, short.gather(entries))
            )
            queries, guidance = self._evolve(recent, short, long_term)
        if settings.residual:
            for projection, vectors in zip(self.long_projections, pooled, strict=False):
                queries = queries + projection(vectors)
        queries = self.query_norm(queries)
        long_weights, profile_weights, *_ = *attentions, None, None
        return Encoding(queries, windows, long_weights, profile_weights, guidance)

    def _biases(self, windows: Windows, times: Tensor | None) -> Tensor:
        """Per token: a row for the long term's attention, and one for the profile's."""
        biases = (_BIAS_SCALE * self.recency).index_select(1, windows.ages)
        if times is None or not self.settings.times:
            return biases
        times = windows.gather(times)
        waits = windows.spread(times.index_select(0, windows.last)) - times
        by_wait = (_BIAS_SCALE * self.waits).index_select(
            1, torch.bucketize(waits, self.wait_edges, right=True)
        )
        if self.training:
            is_timed = torch.rand(len(windows), device=times.device) >= _UNTIMED_SHARE
            by_wait = by_wait * windows.spread(is_timed)
        return biases + by_wait

    def _session_lengths(self, histories: Histories) -> Tensor | None:
        ages = histories.log.session_ages
        return ages[histories.ends - 1] + 1 if self.settings.sessions and ages is not None else None

    def user_vectors(self, histories: Histories) -> Tensor:
        """Equation 3: a vector per history, or a single one where all share it."""
        traits = [
            field(histories.users, histories.fixed_shapes)[0] for field in self.user_fields.values()
        ]
        if self.settings.user_vector:
            return self.user_projection(torch.cat([self.user_ids(histories.users), *traits], 1))
        return sum(traits, start=self.shared_query)

    def _features(self, items: Tensor, fixed_shapes: bool) -> tuple[list[Tensor], Tensor]:
        """Equation 1: each feature's vectors, and a (features, items) mask of those present."""
        has_id = items < len(self.ids.keys)  # an item added after training has none
        features, present = [self.ids(items * has_id)], [has_id]
        for field in self.fields.values():
            vectors, has_field = field(items, fixed_shapes)
            features.append(vectors)
            present.append(has_field)
        mask = torch.stack(present)
        if self.training and self.settings.id_dropout and self.fields:
            chance = torch.rand(len(items), device=items.device)
            mask[0] = (chance >= self.settings.id_dropout) | ~mask[1:].any(0)
        return features, mask

    def _events(
        self, histories: Histories, windows: Windows, attention_query: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Equations 4 and 5: event vectors; and where tokens share them, each token's row."""
        items, kinds, entries = histories.items(windows), None, None
        if self.kinds is not None and histories.log.kinds is not None:
            kinds = windows.gather(histories.log.kinds).long()
        if self.frozen_items is None and attention_query.dim() == 1:
            # With one query for everyone, equal events have equal vectors: compute each once.
            count = 1 if self.kinds is None or kinds is None else len(self.kinds.keys)
            codes = items if kinds is None else items * count + kinds
            codes, entries = distinct(codes, len(self.ids.keys) * count, histories.fixed_shapes)
            items, kinds = (codes, None) if kinds is None else (codes // count, codes % count)

        if self.frozen_items is None:
            events = self._attend(items, attention_query, histories.fixed_shapes)[0]
        else:
            events = self.frozen_items.index_select(0, items)
        if self.kinds is not None and kinds is not None:
            events = events + self.kinds(kinds)
        return self._dropout(self.event_norm(events)), entries

    def _attend(
        self, items: Tensor, attention_query: Tensor, fixed_shapes: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Per item: the attention-weighted sum of its features, and those weights."""
        features, present = self._features(items, fixed_shapes)
        if not self.fields:
            return features[0], present.float()
        logits = torch.stack([_dot(feature, attention_query) for feature in features])
        weights = logits.masked_fill(~present, -torch.inf).softmax(0)
        return _mix(features, weights), weights

    def _evolve(
        self, recent: Tensor, short: Windows, long_term: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Equations 8 to 14: the final interest, and the guidance that shaped it."""
        settings, last = self.settings, short.last
        interests = self.extractor(recent, short)
        guidance = None
        if settings.guidance and settings.long_term:
            logits = _dot(interests, short.spread(self.guide(long_term)))
            guidance = short.softmax(logits * settings.width**-0.5 if settings.residual else logits)
        if settings.aggregation == "augru":
            final = self.evolver(interests, short, guidance).index_select(0, last)
        else:
            summary = short.mean(interests) if guidance is None else short.pool(interests, guidance)
            final = self.concatenation(torch.cat([summary, long_term], 1))
        if settings.residual:
            final = self._dropout(final + interests.index_select(0, last))
            gate = 1 + _BIAS_SCALE * settings.last_gate * self.last_gate
            final = torch.addcmul(final, gate, recent.index_select(0, last))
        return final, guidance

    def _dropout(self, vectors: Tensor) -> Tensor:
        return dropout(vectors, self.settings.dropout, self.training)


def _epochs(stats: DatasetStats) -> int:
    epochs = 8 if stats.events < 120_000 else min(max(round(3e6 / stats.events), 2), 6)
    return max(epochs // 2, 2) if stats.has_baskets else epochs


def _rows(vectors: Tensor, rows: Tensor | None) -> Tensor:
    return vectors if rows is None else vectors.index_select(0, rows)


def _dot(vectors: Tensor, others: Tensor) -> Tensor:
    """Each vector with one other vector, or with its own."""
    return vectors.mv(others) if others.dim() == 1 else (vectors * others).sum(1)


def _mix(features: list[Tensor], weights: Tensor) -> Tensor:
    mixed = features[0] * weights[0, :, None]
    for feature, weight in zip(features[1:], weights[1:], strict=True):
        mixed = torch.addcmul(mixed, feature, weight[:, None])
    return mixed
