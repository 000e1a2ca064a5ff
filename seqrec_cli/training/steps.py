"""One training step."""

import os
from collections.abc import Callable

from torch import Tensor

from seqrec_cli.training.batches import Batch
from seqrec_cli.training.graphs import ReplayedStep
from seqrec_cli.training.losses import Objective
from seqrec_cli.training.optimizer import Optimizer
from seqrec_cli.training.world import World

Step = Callable[[Batch], Tensor]


def make_step(objective: Objective, optimizer: Optimizer, world: World) -> Step:
    """A function that trains on a batch and returns its loss, which stays on the device."""
    loss_of = world.replicate(objective)

    def step(batch: Batch) -> Tensor:
        loss = loss_of(batch)
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer.step()
        return loss.detach()

    # With several processes, the host reads how many rows to exchange, which no graph allows.
    replays = world.device.type == "cuda" and world.size == 1
    if replays and os.environ.get("SEQREC_GRAPHS", "").strip().lower() != "off":
        return ReplayedStep(step)
    return step
