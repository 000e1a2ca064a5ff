"""What carried each recommendation, measured on the scorer that made it."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from seqrec_cli.errors import InputError
from seqrec_cli.kernels import SparseRows
from seqrec_cli.models.flsie import Flsie
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.results import Recommendations

MOST_ITEMS = 1000
EVENTS_TRIED = 25
_EVENTS_KEPT = 3000  # no model's window is longer


@dataclass(frozen=True)
class Attended:
    """A past event, with the weights that the model gave it. None where a part is not used."""

    item: str
    name: str | None
    steps_back: int  # 0 for the newest
    long_term: float | None
    profile: float | None
    guidance: float | None
    features: dict[str, float]  # the attention over its id and attributes


@dataclass(frozen=True)
class Support:
    """How much lower an item's first-stage score would be without one past event."""

    item: str
    name: str | None
    steps_back: int
    effect: float


@dataclass(frozen=True)
class Reason:
    rank: int
    first_stage_rank: int
    # The first-stage score is the sum of these two.
    model_score: float
    transition_term: float
    events: list[Support]  # strongest first; empty if the history has one event
    features: dict[str, float]  # the model's score, split over the item's id and attributes
    # How much lower the score would be if a group of the ranker's features were the candidates'
    # average. Empty if the ranker did not score the item.
    ranker: dict[str, float]


@dataclass(frozen=True)
class Explanation:
    recommendations: Recommendations
    reasons: list[Reason]  # one per item, unless the items are only the popular ones
    attention: list[Attended] | None  # newest first; None if the model reports none

    def as_json(self) -> dict[str, Any]:
        result = self.recommendations.as_json()
        for entry, reason in zip(result["items"], self.reasons, strict=False):
            entry["why"] = asdict(reason)
        attention = None if self.attention is None else [asdict(each) for each in self.attention]
        return result | {"attention": attention}


@torch.no_grad()
def explain(
    result: Recommendations,
    history: Histories | None,
    scorer: Scorer,
    catalogue: Catalogue,
    allowed: Tensor | None,
) -> Explanation:
    if history is None:
        return Explanation(result, [], None)
    if len(result) > MOST_ITEMS:
        raise InputError(f"At most {MOST_ITEMS:,} items can be explained at once. Lower k.")
    model = scorer.model
    attention = _attention(model, history, catalogue) if isinstance(model, Flsie) else None
    if not len(result):
        return Explanation(result, [], attention)
    items = torch.as_tensor(catalogue.ids.numbers(result.ids), device=history.ends.device)
    query = scorer.queries(history)[0]
    model_scores = scorer.index.items[items] @ query
    terms = _entries(scorer.adjust(history), 1, items)[0]
    ranks = _first_stage_ranks(scorer, history, items, allowed)
    supports = _supports(scorer, history, items, catalogue)
    by_ranker = _ranker_effects(scorer, history, allowed)

    reasons = []
    for place, item in enumerate(items.tolist()):
        features = {}
        if isinstance(model, Flsie):
            parts = model.feature_shares(query, items[place, None])[0] * model_scores[place]
            features = _by_feature(model, catalogue, item, parts)
        scores = float(model_scores[place]), float(terms[place])
        ranker = by_ranker.get(item, {})
        reasons.append(Reason(place + 1, ranks[place], *scores, supports[place], features, ranker))
    return Explanation(result, reasons, attention)


def _attention(model: Flsie, history: Histories, catalogue: Catalogue) -> list[Attended]:
    reading = model.read(history)
    items = history.items(reading.windows).tolist()
    long_terms, profiles = (
        [None] * len(items) if weights is None else weights.tolist()
        for weights in (reading.long_weights, reading.profile_weights)
    )
    guidance = {}
    if reading.guidance is not None:
        tokens = reading.short.positions.tolist()
        guidance = dict(zip(tokens, reading.guidance.tolist(), strict=True))
    field_weights = reading.field_weights[reading.entries]
    return [
        Attended(
            catalogue.ids[item],
            catalogue.name_of(item),
            len(items) - 1 - token,
            long_terms[token],
            profiles[token],
            guidance.get(token),
            _by_feature(model, catalogue, item, field_weights[token]),
        )
        for token, item in reversed([*enumerate(items)])
    ]


def _by_feature(model: Flsie, catalogue: Catalogue, item: int, figures: Tensor) -> dict[str, float]:
    """A figure for the id and each attribute, under labels such as `brand=Alder`."""
    labels = ["id" if item < len(catalogue.ids.trained) else None]
    for field in catalogue.fields if model.fields else ():
        if len(field.codes):
            values = catalogue.values_of(field, item)
            labels.append(f"{field.name}={'|'.join(values)}" if values else None)
    return {label: each for label, each in zip(labels, figures.tolist(), strict=True) if label}


def _first_stage_ranks(
    scorer: Scorer, history: Histories, items: Tensor, allowed: Tensor | None
) -> list[int]:
    if not scorer.rankers:
        return list(range(1, len(items) + 1))
    copies = history.take(torch.zeros_like(items))
    queries = scorer.queries(history).expand(len(items), -1)
    return scorer.index.rank(queries, items, scorer.adjust(copies), allowed).tolist()


def _supports(
    scorer: Scorer, history: Histories, items: Tensor, catalogue: Catalogue
) -> list[list[Support]]:
    """Score the history again without each of its newest events in turn."""
    positions = history.recent(_EVENTS_KEPT).positions
    if len(positions) == 1:
        return [[] for _ in items]
    left_out = positions.flip(0)[:EVENTS_TRIED]
    variants = [positions, *(positions[positions != each] for each in left_out)]
    events = torch.cat(variants)
    log = Log(**{name: a[events] for name, a in vars(history.log).items() if a is not None})
    lengths = positions.new_tensor([len(each) for each in variants])
    ends = lengths.cumsum(0)
    trials = Histories(log, history.users.repeat(len(ends)), ends - lengths, ends)
    scores = scorer.queries(trials) @ scorer.index.items[items].T
    scores += _entries(scorer.adjust(trials), len(trials), items)

    past = history.log.items[left_out].tolist()
    supports = []
    for effects in (scores[0] - scores[1:]).T.tolist():
        each_event = [
            Support(catalogue.ids[item], catalogue.name_of(item), steps_back, effect)
            for steps_back, (item, effect) in enumerate(zip(past, effects, strict=True))
        ]
        supports.append(sorted(each_event, key=lambda support: -support.effect))
    return supports


def _entries(rows: SparseRows | None, count: int, columns: Tensor) -> Tensor:
    """These columns of sparse rows, as a dense (count, columns) matrix."""
    dense = torch.zeros(count, len(columns), device=columns.device)
    if rows is not None:
        ordered, order = columns.sort()
        places = torch.searchsorted(ordered, rows.columns).clamp(max=len(columns) - 1)
        found = ordered[places] == rows.columns
        dense[rows.entry_rows()[found], order[places[found]]] = rows.values[found]
    return dense


def _ranker_effects(
    scorer: Scorer, history: Histories, allowed: Tensor | None
) -> dict[int, dict[str, float]]:
    if not scorer.rankers:
        return {}
    shortlist = scorer.shortlist(history, allowed)
    features = scorer.features(history, shortlist.queries, shortlist.candidates)
    ranker, groups = scorer.rankers[features.is_timed], features.groups
    is_candidate = shortlist.candidates[0] >= 0
    scores = ranker(features.values)[0]
    effects = {}
    for name, group in groups.items():
        average = group[:, :, is_candidate].mean(2, keepdim=True).expand_as(group)
        without = ranker(torch.cat([*(groups | {name: average}).values()]))[0]
        effects[name] = (scores - without).tolist()
    return {
        item: {name: each[place] for name, each in effects.items()}
        for place, item in enumerate(shortlist.candidates[0].tolist())
    }
