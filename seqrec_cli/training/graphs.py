"""Training steps replayed as CUDA graphs: on models this small, kernel launches dominate."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from seqrec_cli.errors import SeqrecError
from seqrec_cli.kernels.devices import is_out_of_memory
from seqrec_cli.training.batches import Batch

log = logging.getLogger(__name__)

Shape = tuple[int, int]  # examples, groups


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    columns: Tensor  # where the graph reads its batch
    loss: Tensor  # and where it writes the loss


class ReplayedStep:
    """Trains once on each batch, like the step that it wraps.

    The first batch of a shape runs directly, which is the warm-up that a capture needs. The second
    is captured, which runs nothing, and then replayed like all later ones. A replay takes its
    random numbers from the generator's state at that time, so seeding still works.
    """

    def __init__(self, step: Callable[[Batch], Tensor]) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        # Graphs can share one pool in any order, since weights and optimiser state lie outside it.
        self.pool = torch.cuda.graph_pool_handle()
        # Never drop one alone: that would free the cuBLAS workspace that they all use.
        self.recordings: dict[Shape, Recording] = {}
        self.warm_shapes: set[Shape] = set()
        self.can_capture = True

    def __call__(self, batch: Batch) -> Tensor:
        if not self.can_capture:
            return self.step(batch)
        shape = batch.columns.shape[1], batch.group_count
        if shape not in self.warm_shapes:
            self.warm_shapes.add(shape)
            return self._warm_up(batch)
        if shape not in self.recordings:
            self.recordings[shape] = self._capture(batch)
        recording = self.recordings[shape]
        recording.columns.copy_(batch.columns)
        recording.graph.replay()
        return recording.loss.clone()

    def _warm_up(self, batch: Batch) -> Tensor:
        with noting_waits() as waits, on_side_stream(self.stream):
            loss = self.step(batch)
        # Capturing a step that waits would fail, and can corrupt torch's allocator and generator.
        if waits:
            self.can_capture = False
            log.warning(
                f"The training step waits for the GPU ({waits[0]}), so it cannot be replayed as "
                "a CUDA graph, and is slower."
            )
        return loss

    def _capture(self, batch: Batch) -> Recording:
        graph, columns = torch.cuda.CUDAGraph(), batch.columns.clone()
        try:
            with _gc_paused(), torch.cuda.graph(graph, pool=self.pool, stream=self.stream):
                loss = self.step(batch._replace(columns=columns))
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            cause = str(error.__context__ or error).partition("\n")[0]
            raise SeqrecError(
                f"The training step could not be captured as a CUDA graph: {cause}\n"
                "Set SEQREC_GRAPHS=off to train without graphs."
            ) from error
        return Recording(graph, columns, loss)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Garbage-collecting an earlier run's graph during a capture would invalidate the capture."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@contextmanager
def on_side_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Run the block on `stream`, in order with the current stream's work."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream().wait_stream(stream)


@contextmanager
def noting_waits() -> Iterator[list[str]]:
    """Yield a list that, after the block, names each line at which the host waited for the GPU."""
    waits: list[str] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for warning in caught:
        if "called a synchronizing" in str(warning.message):
            waits.append(f"{Path(warning.filename).name}, line {warning.lineno}")
