"""Each kernel timed beside PyTorch's own ways to do the same work."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

from seqrec_cli.kernels import ItemIndex, augru, cross_entropy, linear
from seqrec_cli.kernels.recurrence import augru_reference

Work = Callable[[], object]

OURS = "ours"
SECONDS_PER_TURN = 0.08

# Sequences, most steps, mean steps, width.
RECURRENCE_SHAPES = [
    (256, 50, 50, 64),
    (256, 50, 50, 128),
    (256, 50, 8, 64),
    (1024, 5, 5, 64),
    (1024, 5, 4, 128),
    (64, 200, 30, 96),
]
GPU_RECURRENCE_SHAPES = [(1024, 200, 200, 128)]
# Items, queries, width, k.
SEARCH_SHAPES = [
    (12_101, 1020, 64, 10),
    (20_033, 1020, 128, 200),
    (200_000, 252, 64, 10),
    (200_000, 252, 128, 100),
    (12_101, 1, 128, 200),
    (1_000_000, 1, 64, 10),
]
# Items, queries, width.
RANK_SHAPES = [(12_101, 1020, 128)]
LOSS_SHAPES = [(12_101, 1024, 64), (12_101, 256, 65), (20_033, 512, 129)]


@dataclass(frozen=True)
class KernelTiming:
    kernel: str
    shape: str
    ours_ms: float
    peers_ms: dict[str, float]
    ratio: float  # The fastest peer's time over ours.


Timer = Callable[[str, str, Mapping[str, Work], torch.device], KernelTiming]


def time_kernels(device: torch.device | str = "cpu") -> list[KernelTiming]:
    """Time every kernel at its usual shapes. Those used in training include the backward pass."""
    device = torch.device(device)
    on_gpu = device.type == "cuda"
    shapes = RECURRENCE_SHAPES + (GPU_RECURRENCE_SHAPES if on_gpu else [])
    # cuDNN would otherwise compute in TF32.
    precision = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    with torch.random.fork_rng([device] if on_gpu else []), precision:
        torch.manual_seed(0)
        return [
            *(time_augru(device, *shape) for shape in shapes),
            *(time_topn(device, *shape) for shape in SEARCH_SHAPES),
            *(time_rank(device, *shape) for shape in RANK_SHAPES),
            *(time_cross_entropy(device, *shape) for shape in LOSS_SHAPES),
        ]


def time_augru(
    device: torch.device, batch: int, most: int, mean: int, width: int, timer: Timer | None = None
) -> KernelTiming:
    """The input projection is included, as it is in `nn.GRU`."""
    lengths = _lengths(batch, most, mean)
    offsets = functional.pad(lengths.cumsum(0), (1, 0)).to(device)
    gru = nn.GRU(width, width, batch_first=True, device=device)
    weights = dict(gru.named_parameters())
    padded = torch.randn(batch, most, width, device=device)
    packed = pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)
    flat = padded[(torch.arange(most) < lengths[:, None]).to(device)]
    attention = torch.rand(len(flat), device=device)
    leaves = [padded, packed.data, flat, attention, *weights.values()]
    for leaf in leaves:
        leaf.requires_grad_()

    def recur(project: Callable[..., Tensor], kernel: Callable[..., Tensor]) -> Tensor:
        gates = project(flat, weights["weight_ih_l0"], weights["bias_ih_l0"])
        return kernel(gates, offsets, weights["weight_hh_l0"], attention)

    contenders = {
        OURS: _with_backward(lambda: recur(linear, augru), leaves),
        "nn.GRU padded": _with_backward(lambda: gru(padded)[0], leaves),
        "nn.GRU packed": _with_backward(lambda: gru(packed)[0].data, leaves),
        "PyTorch loop": _with_backward(lambda: recur(functional.linear, augru_reference), leaves),
    }
    steps = f"{most}" if mean == most else f"up to {most} (mean {len(flat) / batch:.0f})"
    return (timer or compare)("augru", f"{batch} x {steps} x {width}", contenders, device)


def time_topn(
    device: torch.device, count: int, batch: int, width: int, k: int, timer: Timer | None = None
) -> KernelTiming:
    items, queries = _vectors(device, count, batch, width)
    index = ItemIndex(items)
    contenders: dict[str, Work] = {
        OURS: lambda: index.topn(queries, k),
        "matmul + topk": lambda: (queries @ items.T).topk(k),
    }
    return (timer or compare)("topn", f"{count} x {batch} x {width}, k = {k}", contenders, device)


def time_rank(
    device: torch.device, count: int, batch: int, width: int, timer: Timer | None = None
) -> KernelTiming:
    items, queries = _vectors(device, count, batch, width)
    targets = torch.randint(count, (batch,), device=device)
    index = ItemIndex(items)

    def count_ahead() -> Tensor:
        scores = queries @ items.T
        return (scores >= scores.gather(1, targets[:, None])).sum(1)

    contenders = {OURS: lambda: index.rank(queries, targets), "matmul + count": count_ahead}
    return (timer or compare)("rank", f"{count} x {batch} x {width}", contenders, device)


def time_cross_entropy(
    device: torch.device, count: int, batch: int, width: int, timer: Timer | None = None
) -> KernelTiming:
    items, queries = _vectors(device, count, batch, width)
    leaves = [items.div_(width**0.5).requires_grad_(), queries.requires_grad_()]
    targets = torch.randint(count, (batch,), device=device)
    contenders = {
        OURS: _with_backward(lambda: cross_entropy(queries, items, targets), leaves),
        "F.cross_entropy": _with_backward(
            lambda: functional.cross_entropy(queries @ items.T, targets), leaves
        ),
    }
    return (timer or compare)("cross_entropy", f"{count} x {batch} x {width}", contenders, device)


def compare(
    kernel: str, shape: str, contenders: Mapping[str, Work], device: torch.device, rounds: int = 3
) -> KernelTiming:
    """Median times. The contenders take turns, so that background load slows all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values():
        work()
    for _ in range(rounds):
        for name, work in contenders.items():
            end = time.perf_counter() + SECONDS_PER_TURN
            samples[name].append(_milliseconds(work, device))
            while time.perf_counter() < end:
                samples[name].append(_milliseconds(work, device))
    peers = {name: statistics.median(times) for name, times in samples.items()}
    ours = peers.pop(OURS)
    return KernelTiming(kernel, shape, ours, peers, min(peers.values()) / ours)


def _milliseconds(work: Work, device: torch.device) -> float:
    _synchronise(device)
    start = time.perf_counter()
    work()
    _synchronise(device)
    return 1000 * (time.perf_counter() - start)


def _synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _with_backward(forward: Callable[[], Tensor], leaves: list[Tensor]) -> Work:
    upstream = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, upstream, allow_unused=True)


def _lengths(batch: int, most: int, mean: int) -> Tensor:
    """Sequence lengths: long-tailed if `mean` is under half of `most`, else close to `most`."""
    spread = torch.empty(batch).exponential_()
    if 2 * mean < most:
        return (1 + spread * (mean - 1)).round().long().clamp(max=most)
    return (most - spread * (most - mean)).round().long().clamp(min=1)


def _vectors(device: torch.device, count: int, batch: int, width: int) -> tuple[Tensor, Tensor]:
    return torch.randn(count, width, device=device), torch.randn(batch, width, device=device)
