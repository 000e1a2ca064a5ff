"""The CUDA kernels, behind the same calls as those of the CPU (csrc/cpu/calls.h)."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from seqrec_cli.kernels.declarations import declared


class CudaKernels:
    """Each call queues its work on torch's current stream, with scratch memory from torch."""

    def __init__(self, native: ModuleType) -> None:
        self.native = native
        self.version: str = native.version

    def augru_forward(self, transposed: Tensor | None, **arguments: Any) -> None:
        arguments |= {} if transposed is None else {"weight": transposed.T}
        self._launch("augru_forward", arguments["gates"], arguments)

    def augru_backward(self, grad_weight: Tensor, **arguments: Any) -> None:
        grad_gates, (tokens, width) = arguments["grad_gates"], arguments["states"].shape
        operands = grad_gates.new_empty(tokens, 2 * width)
        self._launch("augru_backward", grad_gates, arguments | {"operands": operands})
        gates, candidate = slice(0, 2 * width), slice(2 * width, None)
        torch.mm(grad_gates[:, gates].T, operands[:, :width], out=grad_weight[gates])
        torch.mm(grad_gates[:, candidate].T, operands[:, width:], out=grad_weight[candidate])

    def cross_entropy(self, **arguments: Any) -> None:
        self._launch("cross_entropy", arguments["items"], arguments)

    def topn(self, codes: None, **arguments: Any) -> None:
        self._launch("topn", arguments["items"], arguments)

    def rank(self, codes: None, **arguments: Any) -> None:
        self._launch("rank", arguments["items"], arguments)

    def _launch(self, kernel: str, like: Tensor, arguments: dict[str, Any]) -> None:
        """Run on the device of the tensor `like`."""
        function = declared(self.native, kernel)
        with torch.cuda.device_of(like):
            stream = self._stream()
            # torch gives freed memory only to later work on the same stream, so the scratch
            # need not outlive this call.
            scratch = self._scratch(function(arguments, 0, stream), like.device)
            function(arguments, scratch.data_ptr(), stream)

    def _stream(self) -> int:
        return torch.cuda.current_stream().cuda_stream

    def _scratch(self, size: int, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=device)
