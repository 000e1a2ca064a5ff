"""Reads a native call's declaration, by which csrc/common/bind.h checks its arguments."""

import re
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch

_DTYPES = {
    "float": (torch.float32,),
    "int64_t": (torch.int64,),
    "int32_t": (torch.int32,),
    "uint8_t": (torch.uint8, torch.bool),
}
# As in `const float* gates OF(tokens, 3 * width) OR_NULL`.
_PARAMETER = re.compile(r"(const )?(\w+)\*? (\w+)(?: OF\(([^)]*)\))?( OR_NULL)?")
_DIMENSION = re.compile(r"(?:(\d+) ?\* ?)?(\w+)(?: \+ (\d+))?")
# The last parameters of a call, which are passed by position and not by name.
_TRAILING = ("threads", "scratch", "stream")


@cache
def declared(module: ModuleType, kernel: str) -> Callable[..., Any]:
    """The kernel, as a function of a dictionary of named arguments and then the trailing ones."""
    found = _PARAMETER.findall(getattr(module, f"{kernel}_declaration"))
    found = [each for each in found if each[2] not in _TRAILING]
    places = {each[2]: place for place, each in enumerate(found)}
    parameters = []
    for const, kind, name, shape, or_null in found:
        dimensions = [
            (places.setdefault(size, len(places)), int(factor or 1), int(addend or 0))
            for factor, size, addend in _DIMENSION.findall(shape)
        ]
        dtypes = _DTYPES[kind] if shape else ()
        parameters.append((name, dtypes, dimensions, bool(const), bool(or_null)))
    return partial(getattr(module, kernel), module.Declaration(parameters, len(places)))
