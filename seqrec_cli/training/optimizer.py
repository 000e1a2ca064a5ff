"""Adam with a moving average of the weights (EMA), and a lazy, row-wise Adam for embeddings.

The step count and learning rate are tensors, so that a CUDA graph can replay a step. The classes
of `torch.optim` are not used: building one imports torch's compiler, which takes a second.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from seqrec_cli.nn.layers import Table
from seqrec_cli.nn.model import Model
from seqrec_cli.nn.windows import distinct

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8

Exchange = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class DenseAdam:
    def __init__(self, weights: Mapping[str, Tensor], decay: float, decoupled: bool = True) -> None:
        self.weights, self.decay, self.decoupled = weights, decay, decoupled
        self.state = {}
        for name, weight in weights.items():
            self.state[f"first.{name}"] = torch.zeros_like(weight)
            self.state[f"second.{name}"] = torch.zeros_like(weight)
            self.state[f"steps.{name}"] = weight.new_zeros(())

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> None:
        gradients = {n: w.grad for n, w in self.weights.items() if w.grad is not None}
        first, second, steps = (
            [self.state[f"{part}.{name}"] for name in gradients]
            for part in ("first", "second", "steps")
        )
        adam(
            [self.weights[name] for name in gradients],
            # The fused kernel ignores strides, so each gradient must be contiguous.
            [gradient.contiguous() for gradient in gradients.values()],
            first,
            second,
            [],
            steps,
            fused=True,
            capturable=learning_rate.is_cuda,
            decoupled_weight_decay=self.decoupled,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=learning_rate,
            weight_decay=self.decay,
            eps=EPSILON,
            maximize=False,
        )
        for weight in self.weights.values():
            weight.grad = None


class Optimizer:
    def __init__(self, model: Model, total_steps: int, exchange: Exchange) -> None:
        """`exchange` gathers the touched rows and their gradients from all processes."""
        self.model, self.settings = model, model.settings
        self.total_steps = total_steps
        self.exchange = exchange
        self.tables: dict[str, Table] = {}
        if self.settings.optimizer == "rows":
            self.tables = {
                f"{name}.weight": table
                for name, table in model.tables().items()
                if table.weight.requires_grad
            }
        self.weights = {name: weight.detach() for name, weight in model.named_parameters()}
        dense = {n: w for n, w in model.named_parameters() if n not in self.tables}
        self.dense = DenseAdam(dense, self.settings.weight_decay, self.settings.optimizer != "adam")

        zero = next(model.parameters()).new_zeros(())
        self.state = {"steps": zero.long(), "decay": zero.double(), **self.dense.state}
        for name, table in self.tables.items():
            table.reads = []
            table.weight.requires_grad_(False)
            for part, like in (("second", zero), ("steps", zero.long()), ("decay", zero.double())):
                self.state[f"{part}.{name}"] = like.new_zeros(len(table.weight))
        if self.settings.averaging:
            for name, weight in self.weights.items():
                # NumPy asks for huge pages, which make scattered row updates faster.
                zeros = torch.from_numpy(np.zeros(weight.shape, np.float32))
                self.state[f"mean.{name}"] = zeros.to(weight.device)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients of one backward pass, and clear them."""
        settings, steps = self.settings, self.state["steps"]
        learning_rate = torch.full_like(steps, settings.learning_rate, dtype=torch.float32)
        if settings.schedule == "linear":
            learning_rate = learning_rate * (1 - steps / self.total_steps)
        steps += 1
        self.state["decay"] += learning_rate * settings.weight_decay
        if settings.averaging:
            for name, weight in self.dense.weights.items():
                self.state[f"mean.{name}"].lerp_(weight, 1 - settings.averaging)
        self.dense.step(learning_rate)
        for name, table in self.tables.items():
            if table.reads:
                self._step_rows(name, table.reads, learning_rate)
                table.reads.clear()

    def _step_rows(
        self, name: str, reads: list[tuple[Tensor, Tensor]], learning_rate: Tensor
    ) -> None:
        """Adam with no momentum and one second moment per row.

        Only the rows in the batch are updated. The weight decay, second-moment decay and averaging
        that a row missed since its last update are applied now, in closed form.
        """
        weight, state, now = self.weights[name], self.state, self.state["steps"]
        used = [(ids, rows.grad) for ids, rows in reads if rows.grad is not None]
        if not used:
            return
        ids, gradients = (torch.cat(parts) for parts in zip(*used, strict=True))
        ids, gradients = self.exchange(ids, gradients)
        if weight.is_cpu:
            touched, places = distinct(ids, len(weight))
        else:
            # A GPU updates every row faster than it finds the distinct ones.
            touched, places = torch.arange(len(weight), device=ids.device), ids
        gradient = weight.new_zeros(len(touched), weight.shape[1]).index_add_(0, places, gradients)

        idle_steps = now - state[f"steps.{name}"][touched]
        squares = torch.linalg.vector_norm(gradient, dim=1).square() / weight.shape[1]
        second = state[f"second.{name}"][touched] * BETA2**idle_steps + (1 - BETA2) * squares
        row_rates = learning_rate / ((second / (1 - BETA2**now)).sqrt() + EPSILON)
        rows = weight.index_select(0, touched)
        if self.settings.averaging:
            means = state[f"mean.{name}"].index_select(0, touched)
            means.lerp_(rows, 1 - self.settings.averaging ** idle_steps[:, None])
            state[f"mean.{name}"].index_copy_(0, touched, means)
        rows *= self._pending_decay(state[f"decay.{name}"][touched])
        weight.index_copy_(0, touched, rows.addcmul_(gradient, row_rates[:, None], value=-1))
        state[f"second.{name}"][touched] = second
        state[f"steps.{name}"][touched] = now
        state[f"decay.{name}"][touched] = state["decay"]

    def _pending_decay(self, decay_so_far: Tensor) -> Tensor:
        """Per row: the factor of the weight decay that it has missed."""
        return (decay_so_far - self.state["decay"]).exp().float()[:, None]

    @torch.no_grad()
    def snapshot(self) -> dict[str, Tensor]:
        """A copy of the weights to evaluate and keep: averaged, if averaging is on."""
        averaging, now = self.settings.averaging, self.state["steps"]
        snapshot = {}
        for name, weight in self.model.state_dict().items():
            is_table = name in self.tables
            weight = (
                weight * self._pending_decay(self.state[f"decay.{name}"])
                if is_table
                else weight.clone()
            )
            if f"mean.{name}" in self.state:
                idle_steps = (now - self.state[f"steps.{name}"])[:, None] if is_table else 0 * now
                weight.lerp_(self.state[f"mean.{name}"], averaging ** (idle_steps + 1))
                weight /= 1 - averaging ** (now + 1)
            snapshot[name] = weight
        return snapshot

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds. These are the tensors in use, not copies."""
        return self.state | {f"weight.{n}": w for n, w in self.model.state_dict().items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])
