"""What carried each recommendation, measured on the scorer that made it."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from seqrec_cli.errors import InputError
from seqrec_cli.kernels import SparseRows
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.model import Model
from seqrec_cli.scoring.requests import Requests
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.results import Recommendations

MOST_ITEMS = 1000
EVENTS_TRIED = 25
_EVENTS_KEPT = 3000  # no model's window is longer


@dataclass(frozen=True)
class Attended:
    """A past event, with the weights that the model gave it."""

    item: str
    name: str | None
    steps_back: int  # 0 for the newest
    weights: dict[str, float | None]  # in each of the model's attentions; None where it has none
    features: dict[str, float]  # the attention over its id and attributes

    def as_json(self) -> dict[str, Any]:
        entry = asdict(self)
        weights = entry.pop("weights")
        return entry | weights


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
    # How much lower the score would be if a feature group had the candidates'
    # average. Empty if the re-ranker did not score the item.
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
        attention = None if self.attention is None else [each.as_json() for each in self.attention]
        return result | {"attention": attention}


@torch.no_grad()
def explain(
    result: Recommendations, request: Requests, scorer: Scorer, catalogue: Catalogue
) -> Explanation:
    """`request` is the batch of one that gave this result."""
    if len(result) > MOST_ITEMS:
        raise InputError(f"At most {MOST_ITEMS:,} items can be explained at once. Lower k.")
    model, history = scorer.model, request.histories
    attention = _attention(model, history, catalogue)
    if not len(result):
        return Explanation(result, [], attention)
    items = torch.as_tensor(catalogue.ids.numbers(result.ids), device=history.ends.device)
    query = model.queries(history)[0]
    model_scores = scorer.index.items[items] @ query
    terms = _entries(scorer.adjust(request), 1, items)[0]
    shares = model.field_shares(query, items)
    ranks = _first_stage_ranks(scorer, request, items)
    supports = _supports(scorer, request, items, catalogue)
    by_ranker = _ranker_effects(scorer, request)

    reasons = []
    for place, item in enumerate(items.tolist()):
        features = {}
        if shares is not None:
            features = _by_field(model, catalogue, item, shares[place] * model_scores[place])
        scores = float(model_scores[place]), float(terms[place])
        ranker = by_ranker.get(item, {})
        reasons.append(Reason(place + 1, ranks[place], *scores, supports[place], features, ranker))
    return Explanation(result, reasons, attention)


def _attention(model: Model, history: Histories, catalogue: Catalogue) -> list[Attended] | None:
    if (report := model.attention_over(history)) is None:
        return None
    return [
        Attended(
            catalogue.ids[item],
            catalogue.name_of(item),
            len(report.items) - 1 - event,
            {name: weights[event] for name, weights in report.weights.items()},
            _by_field(model, catalogue, item, report.field_weights[event]),
        )
        for event, item in reversed([*enumerate(report.items)])
    ]


def _by_field(model: Model, catalogue: Catalogue, item: int, figures: Tensor) -> dict[str, float]:
    """A figure for the id and each attribute, under labels such as `brand=Alder`."""
    labels = ["id" if item < len(catalogue.ids.trained) else None]
    for field in catalogue.fields:
        if field.name in model.field_names:
            values = catalogue.values_of(field, item)
            labels.append(f"{field.name}={'|'.join(values)}" if values else None)
    return {label: each for label, each in zip(labels, figures.tolist(), strict=True) if label}


def _first_stage_ranks(scorer: Scorer, request: Requests, items: Tensor) -> list[int]:
    if not scorer.rankers:
        return list(range(1, len(items) + 1))
    copies = request.take(torch.zeros_like(items))
    queries = scorer.model.queries(request.histories).expand(len(items), -1)
    return copies.rank(scorer.index, queries, scorer.adjust(copies), items).tolist()


def _supports(
    scorer: Scorer, request: Requests, items: Tensor, catalogue: Catalogue
) -> list[list[Support]]:
    """Score the history again without each of its newest events in turn."""
    history = request.histories
    positions = history.recent(_EVENTS_KEPT).positions
    if len(positions) == 1:
        return [[] for _ in items]
    left_out = positions.flip(0)[:EVENTS_TRIED]
    variants = [positions, *(positions[positions != each] for each in left_out)]
    log = history.log.take(torch.cat(variants))
    lengths = positions.new_tensor([len(each) for each in variants])
    ends = lengths.cumsum(0)
    trials = Histories(log, history.users.repeat(len(ends)), ends - lengths, ends)
    scores = scorer.model.queries(trials) @ scorer.index.items[items].T
    scores += _entries(scorer.adjust(Requests(trials, request.constraints)), len(trials), items)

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


def _ranker_effects(scorer: Scorer, request: Requests) -> dict[int, dict[str, float]]:
    if not scorer.rankers:
        return {}
    shortlist = scorer.shortlist(request)
    features = scorer.features(request.histories, shortlist.queries, shortlist.candidates)
    ranker, values = scorer.ranker_for(request.histories, features), features.values
    groups = {group.name: group for group in scorer.groups}
    labels = [
        groups[group].label(feature)
        for group, _, feature in (name.partition(".") for name in features.names)
    ]
    means = values[:, :, shortlist.candidates[0] >= 0].mean(2, keepdim=True)
    scores, effects = ranker(values)[0], {}
    for label in dict.fromkeys(labels):
        is_own = torch.tensor([each == label for each in labels], device=values.device)
        without = ranker(torch.where(is_own[:, None, None], means, values))[0]
        effects[label] = (scores - without).tolist()
    return {
        item: {name: each[place] for name, each in effects.items()}
        for place, item in enumerate(shortlist.candidates[0].tolist())
    }
