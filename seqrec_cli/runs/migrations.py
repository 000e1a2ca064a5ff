"""Runs of an earlier format, as today's. Nothing is written, so a workspace may be read-only."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.storage import Array, nest, unnest

# These lists describe format 1, and must not follow the code.
_TRAITS = ("era", "audience", "lateness", "popularity", "popularity_of_late", "popularity_by_user")
_FIELDS = 4


def upgraded_facts(manifest: Mapping[str, Any]) -> Mapping[str, Any]:
    """Enough to list the run. `upgraded` fills in the facts that need its arrays."""
    if manifest["format"] > 1:
        return manifest
    return {**manifest, "features": {}, "sources": ["history"], "usual_gap": None}


def upgraded(
    manifest: Mapping[str, Any], arrays: Mapping[str, Array], dataset: Dataset
) -> tuple[Mapping[str, Any], dict[str, Array]]:
    """Format 1 kept all counts together, and knew the re-ranker's features by their order."""
    facts, counts = dict(upgraded_facts(manifest)), unnest("counts", arrays)
    if manifest["format"] > 1 or not counts:
        return facts, dict(arrays)
    planes = counts["transitions.forward"], counts["transitions.backward"]
    parts = {
        "transitions.pairs.offsets": counts["transitions.offsets"],
        "transitions.pairs.columns": counts["transitions.columns"],
        "transitions.pairs.values": np.stack(planes, 1),
        "transitions.pairs.column_count": np.asarray(dataset.item_count),
        "repeats.rate": counts["traits.repeat_rate"],
        **{f"popularity.{name}": counts[f"traits.{name}"] for name in _TRAITS},
    }
    if "times" in counts:
        facts["usual_gap"], day, last = counts["time_scales"].tolist()
        parts |= {
            "time.times.offsets": counts["offsets"],
            "time.times.values": counts["times"],
            "time.day": np.asarray(day),
            "time.last": np.asarray(last),
            "time.fresh": counts["traits.fresh"],
        }
    facts["features"] = {
        ranker: names
        for ranker, names in _feature_orders(dataset, manifest["repeats"] == "allow").items()
        if unnest(f"ranker.{ranker}", arrays)
    }
    others = {name: array for name, array in arrays.items() if not name.startswith("counts.")}
    return facts, others | nest("parts", parts)


def _feature_orders(dataset: Dataset, has_repeats: bool) -> dict[str, list[str]]:
    weighted = ["transitions.both", "transitions.forward", "transitions.backward"]
    weighted += ["similarity.mean", "similarity.sharp"]
    for field in dataset.item_fields[:_FIELDS]:
        weighted += [f"attributes.{field.name}.plain", f"attributes.{field.name}.rare"]
    popularity = [*_TRAITS, "later.last", "later.slow", "distance.last", "distance.slow"]
    repeats = ["last", "slow", "slower", "all", "seen", "user_rate", "item_rate"]
    times = ["events", *(f"events_in_{days}_days" for days in (3, 14, 90)), "fresh", "last_gap"]
    untimed = [
        *("model.score", "model.behind_best", "model.length"),
        *(f"popularity.{name}" for name in (*popularity, "audience_by_length")),
        "nearest.cosine",
        *(f"{stem}.{weighting}" for stem in weighted for weighting in ("last", "fast", "slow")),
        *(f"repeats.{name}" for name in repeats if has_repeats),
    ]
    timed = [*(f"{stem}.time" for stem in weighted), *(f"time.{name}" for name in times)]
    return {"untimed": untimed, "timed": untimed + timed}
