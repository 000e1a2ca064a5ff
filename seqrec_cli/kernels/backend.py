"""Which code runs a kernel on which device: the one place that knows the native modules."""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from seqrec_cli.errors import InputError
from seqrec_cli.kernels.cuda import CudaKernels
from seqrec_cli.kernels.declarations import declared

INSTRUCTION_SETS = ("avx512", "avx2", "baseline")  # Fastest first.

Function = TypeVar("Function", bound=Callable[..., Any])

_library = torch.library.Library("seqrec", "FRAGMENT")
_load_failures: dict[str, str] = {}

# A forked child would deadlock waiting for its parent's OpenMP threads. Ending them before the fork
# lets each side start its own. torch and the kernels share one OpenMP runtime.
if _pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
    _OMP_PAUSE_SOFT = 1
    os.register_at_fork(before=partial(_pause, _OMP_PAUSE_SOFT))


def active() -> dict[str, str | None]:
    """The native kernels in use on each kind of device; None stands for the references."""
    cuda = _module("cuda") if torch.cuda.is_available() else None
    cpu = _cpu_module(_asked())
    return {
        "cpu": None if cpu is None else cpu.__name__.rpartition(".")[2],
        "cuda": None if cuda is None else cuda.version,
    }


def cpu_obstacle() -> str | None:
    """Why the CPU runs the references, if it does."""
    return _obstacle("_cpu")


def cuda_obstacle() -> str | None:
    """Why the current GPU runs the references, if it does."""
    return _obstacle("_cuda") or cast(ModuleType, _load("_cuda")).obstacle() or None


def _obstacle(module: str) -> str | None:
    if _choice(_asked()) == "reference":
        return "SEQREC_KERNELS asks for the references"
    return None if _load(module) else _load_failures.get(module, "they were not built")


@cache
def instruction_sets() -> tuple[str, ...]:
    """Those that were built and that this processor runs, fastest first."""
    return tuple(name for name in INSTRUCTION_SETS if hasattr(_load("_cpu"), name))


def provides(kernel: str, like: Tensor) -> bool:
    """Whether native code has this kernel for the tensor's device and dtype."""
    return like.dtype == torch.float32 and native(kernel, like.device) is not None


def native(kernel: str, device: torch.device) -> Callable[..., Any] | None:
    """The kernel, if this device has it. It takes the argument names of csrc/cpu/calls.h."""
    module = _module(device.type)
    if isinstance(module, CudaKernels):
        return getattr(module, kernel, None)
    return None if module is None else _cpu_kernel(module, kernel)


def call(kernel: str, device: torch.device, /, **arguments: Tensor | int | None) -> Any:
    """Run a kernel that the device provides. The meta device has shapes alone, so nothing runs."""
    return None if device.type == "meta" else cast(Any, native(kernel, device))(**arguments)


@cache
def _cpu_kernel(module: ModuleType, kernel: str) -> Callable[..., Any]:
    function = declared(module, kernel)
    return lambda **arguments: function(arguments, torch.get_num_threads())


def operator(schema: str) -> Callable[[Function], Function]:
    """Make a function that allocates outputs and calls a kernel into `torch.ops.seqrec.<name>`.

    `torch.library.custom_op` would import the whole compiler stack on its first call.
    """

    def register(function: Function) -> Function:
        name = _library.define(schema)
        for key in ("CPU", "CUDA", "Meta"):
            _library.impl(name, function, key)
        return cast(Function, getattr(torch.ops.seqrec, name).default)

    return register


def needs_gradients(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in tensors
    )


def _module(device_type: str) -> ModuleType | CudaKernels | None:
    if device_type == "cpu":
        return _cpu_module(_asked())
    native = _load("_cuda") if device_type == "cuda" and cuda_obstacle() is None else None
    return None if native is None else CudaKernels(native)


def _asked() -> str | None:
    return (_load("_cpu") or os).getenv("SEQREC_KERNELS")


@cache
def _cpu_module(asked: str | None) -> ModuleType | None:
    name = _choice(asked) or next(iter(instruction_sets()), "reference")
    return None if name == "reference" else getattr(_load("_cpu"), name)


def _choice(asked: str | None) -> str:
    choice = (asked or "").strip().lower()
    if choice not in ("", "reference") and choice not in instruction_sets():
        choices = ", ".join([*instruction_sets(), "reference"])
        raise InputError(
            f"SEQREC_KERNELS is {choice!r}, which this machine cannot run. "
            f"Unset it, or choose from: {choices}."
        )
    return choice


@cache
def _load(name: str) -> ModuleType | None:
    try:
        return import_module(f"seqrec_cli.kernels.{name}")
    except ModuleNotFoundError:
        return None
    except ImportError as error:
        _load_failures[name] = f"they failed to load: {error}"
        return None
