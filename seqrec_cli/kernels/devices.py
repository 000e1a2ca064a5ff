"""Which device a command runs on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from seqrec_cli.errors import InputError, SeqrecError
from seqrec_cli.kernels import backend

log = logging.getLogger(__name__)

# Only torch's own allocator raises OutOfMemoryError. Other errors are known by their text.
_OUT_OF_MEMORY_SIGNS = ("CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


def choose_device(gpu: int | None) -> torch.device:
    """The CPU, or the GPU asked for. A GPU that is not there is an error, never the CPU."""
    if gpu is None:
        return torch.device("cpu")
    if not torch.backends.cuda.is_built():
        raise InputError(
            f"--gpu {gpu} needs a CUDA build of PyTorch, and {torch.__version__} is for the CPU "
            "only. Install one (https://pytorch.org/get-started/locally/), or leave out --gpu."
        )
    # device_count alone may ask the driver's management library, which also sees unusable GPUs.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        raise InputError(
            f"--gpu {gpu}: PyTorch finds no GPU. Check the driver with nvidia-smi and the variable "
            "CUDA_VISIBLE_DEVICES, or leave out --gpu."
        )
    if not 0 <= gpu < count:
        raise InputError(
            f"--gpu {gpu}: there is no such GPU. They are numbered from 0, and the last is "
            f"{count - 1}. Choose one of them, or leave out --gpu."
        )
    torch.cuda.set_device(gpu)
    if obstacle := backend.cuda_obstacle():
        log.warning(
            f"The CUDA kernels are not in use ({obstacle}), so their slower PyTorch references "
            "run on the GPU. To use them, install seqrec again with an nvcc on the PATH that is "
            "no newer than the driver, and leave SEQREC_KERNELS unset."
        )
    return torch.device("cuda", gpu)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Also true of an error that it caused, such as a failed capture of a CUDA graph."""
    return error is not None and (
        isinstance(error, torch.OutOfMemoryError)
        or any(sign in str(error) for sign in _OUT_OF_MEMORY_SIGNS)
        or is_out_of_memory(error.__context__)
    )


@contextmanager
def short_of_memory(remedy: str = "Free some of it, or leave out --gpu.") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise SeqrecError(f"The GPU ran out of memory. {remedy}") from error
