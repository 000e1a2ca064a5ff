"""From a stored run to a scorer on a device."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import torch

from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.data.repeats import automatic_repeats
from seqrec_cli.data.storage import unnest
from seqrec_cli.errors import unknown
from seqrec_cli.runs.networks import load_network
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.part import CandidateSource, FeatureGroup, Part
from seqrec_cli.scoring.parts.transitions import Transitions
from seqrec_cli.scoring.ranker import Ranker
from seqrec_cli.scoring.registry import parts_named
from seqrec_cli.scoring.scorer import Scorer, index_of
from seqrec_cli.scoring.stored import load_part

Stage = Literal["model", "transitions", "ranker"]


def repeat_policy(dataset: Dataset, asked: str | None, default: Repeats) -> Repeats:
    match asked:
        case None:
            return default
        case "allow":
            return "allow"
        case "exclude":
            return "exclude"
        case "auto":
            return automatic_repeats(
                dataset.offsets, dataset.items, dataset.split.train_ends, dataset.anonymous
            )
    raise unknown("repeat policy", asked, ["auto", "allow", "exclude"])


def load_scorer(
    run: Run, device: torch.device, stage: Stage = "ranker", longer: Dataset | None = None
) -> Scorer:
    """The run's scorer, up to and including `stage`. `longer` is its dataset with more items."""
    record, dataset = run.record, longer or run.dataset
    model = load_network(run, device, dataset.item_fields)
    features = record.features if stage == "ranker" else {}
    scorer = Scorer(
        model,
        index_of(model, dataset.item_count, device),
        transition_weight=0.0 if stage == "model" else record.transition_weight,
        rankers={
            name: Ranker.of(own, unnest(f"ranker.{name}", run.arrays), device)
            for name, own in features.items()
        },
        usual_gap=record.usual_gap,
        trained_count=run.dataset.item_count,
    )
    groups, sources = (record.groups, record.sources) if features else (set(), [])
    return with_parts(scorer, run, groups, sources, bool(scorer.transition_weight), dataset)


def with_parts(
    scorer: Scorer,
    run: Run,
    groups: Iterable[str],
    sources: Iterable[str],
    has_term: bool,
    dataset: Dataset,
) -> Scorer:
    """The scorer with these named parts, loaded from the run's arrays."""
    groups, sources, device = {*groups}, {*sources}, scorer.index.items.device
    names = groups | sources | ({Transitions.name} if has_term else set())
    parts: list[Part] = [
        load_part(part, run.arrays, dataset, run.dataset.item_count, device)
        for part in parts_named(names, run.name)
    ]
    return replace(
        scorer,
        transitions=next((each for each in parts if isinstance(each, Transitions)), None),
        groups=[each for each in parts if isinstance(each, FeatureGroup) and each.name in groups],
        sources=[
            each for each in parts if isinstance(each, CandidateSource) and each.name in sources
        ],
    )
