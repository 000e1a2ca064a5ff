"""The parts by name: every class registered in `parts/`, and any that a user has registered."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TypeVar

from seqrec_cli import models
from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.errors import InputError, unknown
from seqrec_cli.nn.model import Model
from seqrec_cli.scoring import parts
from seqrec_cli.scoring.part import CandidateSource, FeatureGroup, Part

Registered = TypeVar("Registered", bound=type[Model] | type[Part])

# It becomes part of a file's name, and of a feature's.
SAFE_NAME = re.compile(r"[A-Za-z][\w-]{0,49}", re.ASCII)

_registered: dict[str, type[Part]] = {}


def register(definition: Registered) -> Registered:
    """Make a model, feature group or candidate source of your own known under its `name`."""
    if issubclass(definition, Model):
        models.register(definition)
        return definition
    if not issubclass(definition, FeatureGroup | CandidateSource):
        raise InputError(
            f"{definition.__name__} cannot be registered. Derive it from Model, FeatureGroup or "
            "CandidateSource."
        )
    name = getattr(definition, "name", "")
    if not SAFE_NAME.fullmatch(name):
        raise InputError(
            f"{definition.__name__} needs a `name` of up to 50 letters, digits, _ and -, such as "
            f"name = {definition.__name__.lower()!r}."
        )
    for base, method in ((FeatureGroup, "features"), (CandidateSource, "scores")):
        if issubclass(definition, base) and getattr(definition, method) is getattr(base, method):
            raise InputError(f"{definition.__name__} is a {base.__name__}, so it needs `{method}`.")
    if not is_built_in(definition) and name in all_parts() and is_built_in(_registered[name]):
        raise InputError(f"{name!r} is the name of a built-in part. Choose another.")
    _registered[name] = definition
    return definition


def is_built_in(part: type[Part]) -> bool:
    return part.__module__.startswith(f"{parts.__name__}.")


def all_parts() -> dict[str, type[Part]]:
    """In the order of their names, so that the order of imports changes no result."""
    _import_built_in()
    return dict(sorted(_registered.items()))


def parts_for(dataset: Dataset, repeats: Repeats, without: str = "") -> list[type[Part]]:
    """The parts of a new run's re-ranker, less the names that `without` lists."""
    known = all_parts()
    left_out = without.replace(",", " ").split()
    for name in left_out:
        if name not in known:
            raise unknown("feature group or candidate source", name, known)
    return [
        part
        for name, part in known.items()
        if name not in left_out and part.applies(dataset, repeats)
    ]


def parts_named(names: Iterable[str], run: str) -> list[type[Part]]:
    known, wanted = all_parts(), set(names)
    if missing := sorted(wanted - known.keys()):
        raise InputError(
            f"The re-ranker of the run {run} has parts that are not registered: "
            f"{', '.join(missing)}. Import the file that defines them first; on the command line, "
            "run `python THAT_FILE` in place of `seqrec`."
        )
    return [part for name, part in known.items() if name in wanted]


@cache
def _import_built_in() -> None:
    for module in iter_modules(parts.__path__):
        import_module(f"{parts.__name__}.{module.name}")
