"""The processes that share one training job, as `torchrun` starts them. Often there is one."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel as Replica

from seqrec_cli.errors import SeqrecError
from seqrec_cli.kernels.devices import choose_device

_NEW_SYNC_OPTION = "forward_sync_buffers"


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def replicate(self, module: nn.Module) -> nn.Module:
        """The module, with the gradients of its dense weights averaged over the processes."""
        if self.size == 1:
            return module
        # Buffers come from the dataset and never change. Newer torch has renamed their option.
        sync = (
            _NEW_SYNC_OPTION
            if _NEW_SYNC_OPTION in inspect.signature(Replica).parameters
            else "broadcast_buffers"
        )
        options: dict[str, Any] = {sync: False, "find_unused_parameters": True}
        return Replica(module, **options)

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            values = values.to(self.device, copy=True)
            distributed.all_reduce(values)
        return values

    def agree(self, number: int) -> int:
        """Broadcast a number from process 0. It also serves as a barrier."""
        return int(self.total(torch.tensor(number if self.writes else 0)))

    def exchange_rows(self, ids: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Every process's touched rows, with their share of the mean gradient."""
        if self.size == 1:
            return ids, gradients
        counts = self.total(torch.eye(self.size, dtype=torch.int64)[self.rank] * len(ids)).tolist()
        spare = max(counts) - len(ids)

        def gather(padded: Tensor) -> Tensor:
            parts = [torch.empty_like(padded) for _ in counts]
            distributed.all_gather(parts, padded)
            return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

        shares = functional.pad(gradients / self.size, (0, 0, 0, spare))
        return gather(functional.pad(ids, (0, spare))), gather(shares)


@contextmanager
def join(gpu: int | None) -> Iterator[World]:
    """Join the job's process group. With `gpu`, each process uses GPU `gpu + LOCAL_RANK`."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield World(choose_device(gpu))
        return
    device = choose_device(None if gpu is None else gpu + int(os.environ.get("LOCAL_RANK", "0")))
    distributed.init_process_group("gloo" if gpu is None else "nccl")
    try:
        yield World(device, distributed.get_rank(), distributed.get_world_size())
    except RuntimeError as error:
        # Gloo reports a lost peer as a plain RuntimeError.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise SeqrecError(
            "Another process of this job has stopped. Start the job again with --resume."
        ) from error
    finally:
        distributed.destroy_process_group()
