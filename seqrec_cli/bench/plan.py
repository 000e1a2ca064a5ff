"""What a bench trains and how it groups the results. Every name and setting is checked here."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.errors import InputError, unknown
from seqrec_cli.models import model_class, model_names
from seqrec_cli.nn.model import DatasetStats, Values
from seqrec_cli.nn.settings import (
    SCORER_SETTINGS,
    SECOND_STAGE_SETTINGS,
    Settings,
    parse_assignments,
)
from seqrec_cli.scoring.loading import Stage, repeat_policy
from seqrec_cli.scoring.registry import parts_for

Split = Literal["test", "valid"]

REFERENCE = "flsie"
TRAINER_SETTINGS = tuple(each.name for each in fields(Settings) if each.name not in SCORER_SETTINGS)
MOST_SWEEP_POINTS = 200

_STAGE_LABELS: dict[Stage, str] = {"transitions": "no ranker", "model": "model alone"}


@dataclass(frozen=True)
class Entry:
    """A model with its settings: one run per seed."""

    label: str
    model: str
    preset: str | None = None
    changes: Values = field(default_factory=dict)
    point: Values = field(default_factory=dict)  # the values of the swept settings

    def settings(self, dataset: Dataset) -> Settings:
        return model_class(self.model).resolve(DatasetStats.of(dataset), self.preset, self.changes)


@dataclass(frozen=True)
class Line:
    """A row of a table: an entry, scored up to a stage."""

    label: str
    entry: Entry
    stage: Stage = "ranker"


@dataclass(frozen=True)
class Plan:
    title: str
    dataset: Dataset
    groups: Mapping[str, Sequence[Line]]  # by title; each is compared with its first line
    default_split: Split = "test"

    @property
    def entries(self) -> list[Entry]:
        lines = itertools.chain(*self.groups.values())
        return list({line.entry.label: line.entry for line in lines}.values())


def compare(
    dataset: Dataset,
    models: Sequence[str],
    *,
    preset: str | None = None,
    changes: Values | None = None,
    same_scorer: bool = False,
    same_recipe: bool = False,
) -> Plan:
    """FLSIE beside other models. `same_recipe` includes `same_scorer`."""
    if not models:
        raise InputError("--compare needs the models to compare, as in --compare gru4rec caser.")
    entries = _entries(dataset, [REFERENCE, *models], preset, changes or {})
    if same_recipe:
        entries = _sharing(entries, entries[0].settings(dataset), TRAINER_SETTINGS)
    if same_scorer or same_recipe:
        usual = Entry(REFERENCE, REFERENCE).settings(dataset)
        entries = _sharing(entries, usual, SECOND_STAGE_SETTINGS)
        groups = _by_stage(" (with FLSIE's recipe)" if same_recipe else "", entries, dataset)
    else:
        lines = [line for entry in entries for line in _stages(entry, dataset)]
        groups = {"Each model with its own recipe and scorer": lines}
    return _checked(Plan(f"Models on {dataset.name}", dataset, groups))


def ablate(
    dataset: Dataset,
    model: str = REFERENCE,
    *,
    preset: str | None = None,
    changes: Values | None = None,
    repeats: str | None = None,
) -> Plan:
    """A model without each part of its network, each stage, and each part of its re-ranker."""
    (whole,) = _entries(dataset, [model], preset, changes or {})
    variants = [
        replace(whole, label=f"{whole.label} {name}", changes={**whole.changes, **removal})
        for name, removal in model_class(whole.model).ablations.items()
    ]
    stages = _stages(whole, dataset)
    if not variants and len(stages) == 1:
        others = [name for name in model_names() if model_class(name).ablations]
        raise InputError(
            f"{whole.model} has no ablations. These have: {', '.join(others)}. "
            "To study one of its settings, use --sweep key=a,b,c."
        )
    lines = [Line(each.label, each) for each in variants]
    groups = {"Without each part": [*stages, *lines]}
    if variants and len(stages) > 1:
        # The second stage can make up for a part that the network lacks.
        alone = [replace(line, stage="model") for line in (stages[0], *lines)]
        groups["Without each part, models alone"] = alone
    if reduced := _without_each_ranker_part(whole, dataset, repeats):
        groups["Without each feature group or candidate source"] = [stages[0], *reduced]
    return _checked(Plan(f"Ablations of {whole.label} on {dataset.name}", dataset, groups))


def _without_each_ranker_part(whole: Entry, dataset: Dataset, repeats: str | None) -> list[Line]:
    settings, policy = whole.settings(dataset), repeat_policy(dataset, repeats, dataset.repeats)
    lines = []
    for part in parts_for(dataset, policy, settings.ranker_without):
        is_idle = policy == "exclude" and getattr(part, "repeats_only", False)
        if settings.ranker != "off" and not is_idle:
            without = ",".join(filter(None, [settings.ranker_without, part.name]))
            label, changes = f"{whole.label} -{part.name}", {"ranker_without": without}
            lines.append(
                Line(label, replace(whole, label=label, changes={**whole.changes, **changes}))
            )
    return lines


def parse_grid(sweeps: Sequence[str]) -> dict[str, list[str]]:
    """["width=32,64"] -> {"width": ["32", "64"]}"""
    grid = parse_assignments(each if "=" in each else f"{each}=" for each in sweeps)
    if len(grid) < len(sweeps):
        raise InputError("A setting is swept twice. Give all its values at once: key=a,b,c.")
    return {name: str(values).replace(",", " ").split() for name, values in grid.items()}


def sweep(
    dataset: Dataset,
    grid: Mapping[str, Sequence[object]],
    models: Sequence[str] = (REFERENCE,),
    *,
    preset: str | None = None,
    changes: Values | None = None,
) -> Plan:
    """Each model at every combination of the values in `grid`."""
    count = 1
    for name, values in grid.items():
        count *= len(values)
        if name == "predict":
            raise InputError("predict cannot be swept: each value has other targets. Use --set.")
        if name in (changes or {}):
            raise InputError(f"{name} is both swept and set. Leave out one of the two.")
        if not values:
            raise InputError(f"--sweep needs values for {name}, as in --sweep width=32,64,128.")
    if count > MOST_SWEEP_POINTS:
        raise InputError(
            f"The sweep has {count:,} combinations, and the limit is {MOST_SWEEP_POINTS}. "
            "Give fewer values, or search with `seqrec tune`."
        )
    lines = {}
    for base in _entries(dataset, models, preset, changes or {}):
        for combination in itertools.product(*grid.values()):
            entry = replace(
                base, changes={**base.changes, **dict(zip(grid, combination, strict=True))}
            )
            settings = entry.settings(dataset)
            point = {name: getattr(settings, name) for name in grid}
            label = " ".join([base.label, *(f"{name}={value}" for name, value in point.items())])
            lines[label] = Line(label, replace(entry, label=label, point=point))
    swept = " and ".join(grid)
    groups = {f"By {swept}": list(lines.values())}
    has_stages = any(_earlier_stages(line.entry.settings(dataset)) for line in lines.values())
    if has_stages and not grid.keys() <= {*SCORER_SETTINGS}:
        groups[f"By {swept}, models alone"] = [
            replace(each, stage="model") for each in lines.values()
        ]
    return Plan(f"Sweep of {swept} on {dataset.name}", dataset, groups, default_split="valid")


def _entries(
    dataset: Dataset, names: Sequence[str], preset: str | None, changes: Values
) -> list[Entry]:
    """An entry per `model` or `model:preset`, with the preset and the changes that it can take."""
    entries = {}
    offered_presets, offered_settings = {"default"}, {"epochs"}
    for name in names:
        model_name, _, own_preset = name.partition(":")
        model = model_class(model_name)
        presets = {"default", *model.presets(DatasetStats.of(dataset))}
        takes = [each.name for each in fields(model.settings_class)]
        if not model.is_trained:
            takes = list(SCORER_SETTINGS)
        # The targets follow `predict`, so no model may have one of its own.
        spellings = {key: key for key in takes}
        spellings |= {f"{model.name}.{key}": key for key in takes if key != "predict"}
        taken = {key: changes[each] for each, key in spellings.items() if each in changes}
        label = f"{model.name}:{own_preset}" if own_preset else model.name
        chosen = own_preset or (preset if preset in presets else None)
        entries[label] = Entry(label, model.name, chosen, taken)
        offered_presets |= presets
        offered_settings |= {*spellings}
    if preset is not None and preset not in offered_presets:
        raise unknown("preset", preset, offered_presets)
    for key in changes:
        if key not in offered_settings:
            prefix = key.rpartition(".")[0]
            near = [each for each in offered_settings if each.rpartition(".")[0] == prefix]
            raise unknown("setting", key, near, "" if near else f"{prefix} is not in this bench.")
    return list(entries.values())


def _sharing(entries: Sequence[Entry], source: Settings, names: Sequence[str]) -> list[Entry]:
    """The entries with these settings of `source`, except where the user set their own."""
    shared = []
    for entry in entries:
        is_trained = model_class(entry.model).is_trained
        taken = {
            name: getattr(source, name) for name in names if is_trained or name in SCORER_SETTINGS
        }
        shared.append(replace(entry, changes={**taken, **entry.changes}))
    return shared


def _earlier_stages(settings: Settings) -> list[Stage]:
    if settings.transitions and settings.ranker != "off":
        return ["transitions", "model"]
    return ["model"] if settings.transitions or settings.ranker != "off" else []


def _stages(entry: Entry, dataset: Dataset) -> list[Line]:
    """The entry in full, then with its scorer's last stages taken off one by one."""
    earlier = _earlier_stages(entry.settings(dataset))
    lines = [Line(f"{entry.label}, {_STAGE_LABELS[stage]}", entry, stage) for stage in earlier]
    return [Line(entry.label, entry), *lines]


def _by_stage(suffix: str, entries: Sequence[Entry], dataset: Dataset) -> dict[str, list[Line]]:
    titles = {
        "ranker": "The same scorer for all",
        "transitions": "First stages: the transition term, and no ranker",
        "model": "Models alone",
    }
    stages: list[Stage] = ["ranker", *_earlier_stages(entries[0].settings(dataset))]
    return {
        titles[stage] + suffix: [Line(entry.label, entry, stage) for entry in entries]
        for stage in stages
    }


def _checked(plan: Plan) -> Plan:
    for entry in plan.entries:
        entry.settings(plan.dataset)
    return plan
