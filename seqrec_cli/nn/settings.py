"""Typed settings, checked once on entry. Each model adds its own to those all models share."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

from seqrec_cli.errors import InputError, unknown

T = TypeVar("T")

_TRUTH = {"true": True, "on": True, "yes": True, "1": True}
_TRUTH |= {"false": False, "off": False, "no": False, "0": False}


def setting(default: T, about: str, low: float = 0, high: float = math.inf) -> T:
    """A field of a settings class. A number must lie between `low` and `high`, inclusive."""
    return field(default=default, metadata={"about": about, "low": low, "high": high})


@dataclass(frozen=True)
class Between:
    """A range that `tune` searches; a tuple lists choices instead."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Settings:
    width: int = setting(64, "Embedding dimension: the size of item and query vectors", 1, 1024)

    loss: Literal["softmax", "sampled", "bpr", "bce", "hinge"] = setting(
        "softmax", "Softmax over all items or over shared negatives; or a pairwise loss"
    )
    negatives: int = setting(
        1, "Negatives per batch (sampled) or per example (pairwise)", 1, 65_536
    )
    popularity_power: float = setting(0.0, "Draw shared negatives by popularity^this", 0, 1)
    label_smoothing: float = setting(0.0, "Share of a softmax target given to all items", 0, 0.9)
    cosine: bool = setting(False, "Score by cosine in place of the dot product")
    temperature: float = setting(1.0, "Scores are divided by this", 0.001, 100)
    predict: str = setting("", "Kinds of event to predict, separated by commas; empty for all")

    epochs: int = setting(30, "Most passes over the training events", 1, 100_000)
    patience: int = setting(3, "Early stopping: epochs to wait for a gain; 0 keeps the last epoch")
    batch_size: int = setting(512, "Targets per step", 1, 65_536)
    optimizer: Literal["adam", "adamw", "rows"] = setting(
        "adamw", "adam decays by an L2 term; rows updates only the embeddings that a batch touched"
    )
    learning_rate: float = setting(0.001, "Learning rate", 1e-9, 1e30)
    schedule: Literal["constant", "linear"] = setting(
        "constant", "linear lowers the learning rate to zero over all epochs"
    )
    weight_decay: float = setting(
        0.0, "Weight decay, which regularises the weights towards zero", 0, 100
    )
    averaging: float = setting(
        0.0, "Decay per step of the weights' exponential moving average; 0 is off", 0, 0.9999
    )

    transitions: bool = setting(False, "Add counts of which item follows which to the scores")
    ranker: Literal["off", "auto", "on"] = setting(
        "off", "Re-rank the best candidates; auto does so only if validation gains"
    )
    candidates: int = setting(100, "Items that the re-ranker scores", 2, 2000)
    ranker_without: str = setting(
        "", "Feature groups and candidate sources to leave out, separated by commas"
    )

    @property
    def is_pairwise(self) -> bool:
        return self.loss not in ("softmax", "sampled")

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        """Settings from values that are typed already, or text as on a command line."""
        known = {each.name: each for each in fields(cls)}
        parsed = {}
        for name, value in values.items():
            if name not in known:
                raise unknown("setting", name, known)
            parsed[name] = _parse(name, value, known[name].type, known[name].metadata)
        return cls(**parsed)


SECOND_STAGE_SETTINGS = ("transitions", "ranker", "candidates", "ranker_without")
SCORER_SETTINGS = (*SECOND_STAGE_SETTINGS, "predict")


def parse_assignments(assignments: Iterable[str] | None, **flags: object) -> dict[str, object]:
    """["width=32"] -> {"width": "32"}, along with those flags that were given."""
    values = {name: value for name, value in flags.items() if value is not None}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{assignment!r} has no value. Write it as key=value, like width=64.")
        values[name.strip().replace("-", "_")] = value.strip()
    return values


def _parse(name: str, value: object, kind: Any, limits: Mapping[str, Any]) -> Any:
    if kind is str:
        return str(value)
    text = str(value).lower()
    if kind is bool:
        if text in _TRUTH:
            return _TRUTH[text]
        wanted = "true or false"
    elif get_origin(kind) is Literal:
        spellings = (text, {True: "on", False: "off", None: text}[_TRUTH.get(text)])
        if choice := next((each for each in spellings if each in get_args(kind)), None):
            return choice
        wanted = f"one of {', '.join(get_args(kind))}"
    else:
        low, high = limits["low"], limits["high"]
        try:
            if low <= (number := kind(text)) <= high and math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        wanted = f"a {'whole ' if kind is int else ''}number {span}"
    raise InputError(f"The setting {name} cannot be {value!r}. It takes {wanted}.")
