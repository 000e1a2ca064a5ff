"""Times each kernel beside its peers, called directly and under a CUDA graph, in float32."""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import torch

from gpu_check import table, verdict
from seqrec_cli.bench import kernels as bench
from seqrec_cli.bench.kernels import KernelTiming, Work
from seqrec_cli.kernels.devices import choose_device
from seqrec_cli.training.graphs import noting_waits, on_side_stream

DIRECT, GRAPH = "direct", "graph"


@dataclass(frozen=True)
class Goal:
    title: str
    time: Callable[..., KernelTiming]
    shapes: Sequence[tuple[int, ...]]
    # By how a peer's name starts: the ratio wanted, as a geometric mean over the shapes.
    targets: Mapping[str, float]


GOALS = [
    Goal(
        "augru, forward and backward: sequences x steps x d",
        bench.time_augru,
        [*bench.RECURRENCE_SHAPES[:4], *bench.GPU_RECURRENCE_SHAPES],
        {"nn.GRU": 2, "PyTorch loop": 10},
    ),
    Goal(
        "Top 10: items x queries x d",
        bench.time_topn,
        [(12_101, 1020, 64, 10), *((10**6, n, d, 10) for n in (252, 1) for d in (64, 128))],
        {"matmul + topk": 3},
    ),
    Goal(
        "cross_entropy, forward and backward: items x queries x d",
        bench.time_cross_entropy,
        bench.LOSS_SHAPES[:1],
        {"F.cross_entropy": 2},
    ),
    Goal("Longer lists", bench.time_topn, [(20_033, 1020, 128, 200), (12_101, 1, 128, 200)], {}),
    Goal("rank", bench.time_rank, bench.RANK_SHAPES, {}),
    Goal("cross_entropy with a bias", bench.time_cross_entropy, bench.LOSS_SHAPES[1:], {}),
]


def replays(contenders: Mapping[str, Work]) -> dict[str, Work]:
    """The contenders as graphs, less any that waits for the GPU and so cannot be one."""
    stream, graphs = torch.cuda.Stream(), {}
    for name, work in contenders.items():
        with noting_waits() as waits, on_side_stream(stream):
            work()
        if not waits:
            graphs[name] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[name], stream=stream):
                work()
    return {name: graph.replay for name, graph in graphs.items()}


def measure(goal: Goal, device: torch.device, way: str) -> str:
    def timer(
        kernel: str, shape: str, contenders: Mapping[str, Work], device: torch.device
    ) -> KernelTiming:
        works = replays(contenders) if way == GRAPH else contenders
        return bench.compare(kernel, shape, works, device)

    timings = [goal.time(device, *shape, timer=timer) for shape in goal.shapes]
    peers = list(timings[0].peers_ms)
    rows = [
        [each.shape, *(f"{ms:.3f}" for ms in (each.ours_ms, *each.peers_ms.values()))]
        for each in timings
    ]
    lines = [f"### {goal.title} ({way})\n", table(["Shape", "Ours, ms", *peers], rows)]
    for peer, target in goal.targets.items():
        names = [name for name in peers if name.startswith(peer)]
        if names:
            ratios = [min(each.peers_ms[n] for n in names) / each.ours_ms for each in timings]
            mean = verdict(geometric_mean(ratios), target)
            lowest = f"{min(ratios):.2f}x{', which is SLOWER' if min(ratios) < 1 else ''}"
            lines.append(f"Against {peer}, {mean}. The lowest ratio is {lowest}.\n")
    return "\n".join(lines)


def main() -> None:
    device, failures = choose_device(0), 0
    torch.manual_seed(0)
    # cuDNN would otherwise compute in TF32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for way in (DIRECT, GRAPH):
            # A failed capture spoils all after it, so cuDNN's comes last.
            for goal in reversed(GOALS) if way == GRAPH else GOALS:
                try:
                    print(measure(goal, device, way))
                except Exception:
                    traceback.print_exc()
                    failures += 1
    sys.exit(failures)


if __name__ == "__main__":
    main()
