"""Times an epoch of default FLSIE beside the same model in plain PyTorch: DATASET..."""

import os
import sys
from collections.abc import Mapping
from statistics import median
from unittest.mock import patch

import torch
from torch import Tensor

from gpu_check import table, verdict
from seqrec_cli import kernels
from seqrec_cli.kernels import augru
from seqrec_cli.nn.model import Values
from seqrec_cli.training import steps
from seqrec_cli.training.batches import Batch
from seqrec_cli.training.graphs import ReplayedStep
from seqrec_cli.training.train import train
from seqrec_cli.training.trainer import Observer

TARGET = 3
# The first two epochs hold the warm-ups and the captures.
SETTINGS = {"epochs": 5, "patience": 0, "transitions": False, "ranker": "off"}
WARM_EPOCHS = 2


def padded_augru(
    gates: Tensor, offsets: Tensor, weight: Tensor, attention: Tensor | None = None
) -> Tensor:
    """The recurrence as a loop that a graph can capture, for sequences of one length."""
    batch, width = len(offsets) - 1, weight.shape[1]
    gate_weight, candidate_weight = weight.split([2 * width, width])
    factors = None if attention is None else attention.view(batch, -1, 1).unbind(1)
    state, states = gates.new_zeros(batch, width), []
    for step, inputs in enumerate(gates.view(batch, -1, 3 * width).unbind(1)):
        gate_inputs, candidate_inputs = inputs.split([2 * width, width], 1)
        reset, update = torch.addmm(gate_inputs, state, gate_weight.T).sigmoid().chunk(2, 1)
        candidate = torch.addmm(candidate_inputs, reset * state, candidate_weight.T).tanh()
        state = state.lerp(candidate, update if factors is None else update * factors[step])
        states.append(state)
    return torch.stack(states, 1).flatten(0, 1)


def plain_augru(
    gates: Tensor, offsets: Tensor, weight: Tensor, attention: Tensor | None = None
) -> Tensor:
    """Validation has sequences of uneven length, and is not timed."""
    function = padded_augru if gates.requires_grad else augru
    return function(gates, offsets, weight, attention)


class MustReplay(ReplayedStep):
    def __call__(self, batch: Batch) -> Tensor:
        if not self.can_capture:
            raise RuntimeError("the step waits for the GPU, so no graph is being timed")
        return super().__call__(batch)


class Profiler(Observer):
    """Records the last epoch's steps."""

    def __init__(self) -> None:
        self.profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])

    def on_epoch(self, figures: Mapping[str, float]) -> None:
        if figures["epoch"] == WARM_EPOCHS:
            self.profile.start()

    def on_step(self, done: int, total: int) -> None:
        if done == total:
            torch.cuda.synchronize()
            self.profile.stop()


def epoch_seconds(data: str, settings: Values) -> float:
    curve = train("flsie", data, settings=settings, gpu=0).record.curve
    return median(figures["seconds"] for figures in curve[WARM_EPOCHS:])


def time_dataset(data: str, settings: Values = SETTINGS) -> list[str]:
    with patch.object(steps, "ReplayedStep", MustReplay):
        ours = epoch_seconds(data, settings)
        with patch.object(kernels, "augru", plain_augru):
            plain = epoch_seconds(data, settings)
    with patch.dict(os.environ, SEQREC_GRAPHS="off"):
        direct = epoch_seconds(data, {**settings, "epochs": WARM_EPOCHS + 1})
    ratio = verdict(plain / ours, TARGET) if data == "beauty" else f"{plain / ours:.2f}x"
    return [data, *(f"{seconds:.3f}" for seconds in (ours, direct, plain)), ratio]


def log_profile(data: str) -> None:
    profiler = Profiler()
    train("flsie", data, settings=SETTINGS | {"epochs": WARM_EPOCHS + 1}, gpu=0, observer=profiler)
    averages = profiler.profile.key_averages()
    listing = averages.table(
        sort_by="self_device_time_total", row_limit=40, max_name_column_width=99
    )
    print(f"The kernels of one epoch on {data}:\n{listing}", file=sys.stderr)


if __name__ == "__main__":
    header = ["Dataset", "Ours, s", "Without graphs", "Plain PyTorch under a graph", "Ratio"]
    print(table(header, map(time_dataset, sys.argv[1:])), end="")
    log_profile(sys.argv[1])
