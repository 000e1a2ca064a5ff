"""Argument checks for the kernels' wrappers. Native code trusts the values that pass them.

Values (offsets, ids) are read only on the CPU: reading them from a GPU would stall its stream.
"""

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def check_tensor(
    name: str,
    tensor: object,
    shape: tuple[int | None, ...],
    dtypes: torch.dtype | tuple[torch.dtype, ...],
    device: torch.device | None = None,
) -> None:
    """Require a dense tensor of this shape, where None stands for any size."""
    if not isinstance(tensor, Tensor) or tensor.layout is not torch.strided:
        raise TypeError(f"{name} must be a dense tensor, not {type(tensor).__name__}")
    if tensor.dtype is not dtypes:
        accepted = dtypes if isinstance(dtypes, tuple) else (dtypes,)
        if tensor.dtype not in accepted:
            raise TypeError(f"{name} must be {' or '.join(map(str, accepted))}, not {tensor.dtype}")
    if not _fits(tensor.shape, shape):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({expected}), not {tuple(tensor.shape)}")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} must be on {device}, not {tensor.device}")


def _fits(sizes: torch.Size, shape: tuple[int | None, ...]) -> bool:
    if len(sizes) != len(shape):
        return False
    for place, wanted in enumerate(
        shape
    ):  # A plain loop, which is faster than a generator: one request makes many checks.
        if wanted is not None and wanted != sizes[place]:
            return False
    return True


def check_offsets(name: str, offsets: Tensor, total: int, device: torch.device) -> None:
    """Require offsets that rise from 0 to `total`."""
    check_tensor(name, offsets, (None,), torch.int64, device)
    if offsets.shape[0] == 0:
        raise ValueError(f"{name} must hold at least the leading 0")
    if offsets.is_cpu:
        values = offsets.numpy()
        falls = len(values) > 2 and (values[1:] < values[:-1]).any()
        if values[0] != 0 or values[-1] != total or falls:
            raise ValueError(f"{name} must start at 0, never fall, and end at {total}")


def check_ids(name: str, ids: Tensor, count: int) -> None:
    """Require ids of a table of `count` rows."""
    if ids.is_cpu and ids.numel():
        values = ids.numpy()
        if values.min() < 0 or values.max() >= count:
            raise ValueError(f"{name} must be ids: at least 0 and below {count}")
