"""The GRU and its attention-gated variant, over sequences with no padding."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import FLOATS, check_offsets, check_tensor


def augru(
    gates: Tensor, offsets: Tensor, weight: Tensor, attention: Tensor | None = None
) -> Tensor:
    """The state after each token, (tokens, d), with every sequence starting from zero.

    gates: (tokens, 3d) input projections with bias, in the order reset, update, candidate.
    offsets: (sequences + 1,) int64, rising from 0 to the number of tokens.
    weight: (3d, d), applied as `h @ weight.T`. The reset gate acts before that product.
        Short calls are faster if it is stored by columns.
    attention: (tokens,) factors on the update gate. Without them this is a plain GRU.
    """
    check_tensor("weight", weight, (None, None), FLOATS)
    width = weight.shape[1]
    if width == 0 or weight.shape[0] != 3 * width:
        raise ValueError(f"weight must have shape (3d, d) with d > 0, not {tuple(weight.shape)}")
    check_tensor("gates", gates, (None, 3 * width), weight.dtype, weight.device)
    check_offsets("offsets", offsets, gates.shape[0], weight.device)
    if attention is not None:
        check_tensor("attention", attention, (gates.shape[0],), weight.dtype, weight.device)
    if not backend.provides("augru_forward", gates):
        return augru_reference(gates, offsets, weight, attention)
    if backend.needs_gradients(gates, weight, attention):
        return _Augru.apply(gates, offsets, weight, attention)
    # The CPU skips torch's dispatcher, which takes longer than a short sequence does.
    forward = _forward if gates.is_cpu else _augru_forward
    return forward(gates, offsets, weight, attention, False)[0]


def augru_reference(
    gates: Tensor, offsets: Tensor, weight: Tensor, attention: Tensor | None = None
) -> Tensor:
    width = weight.shape[1]
    gate_weight, candidate_weight = weight.split([2 * width, width])
    if attention is None:
        attention = gates.new_ones(len(gates))

    # With the longest sequences first, those still running at any step are a prefix.
    lengths, order = offsets.diff().sort(descending=True, stable=True)
    steps = torch.arange(int(lengths[0]) if len(gates) else 1, device=gates.device)
    running = torch.searchsorted(-lengths, -steps).tolist()
    starts = offsets[order]
    tokens = torch.cat([starts[:count] + step for step, count in enumerate(running)])

    state = gates.new_zeros(running[0], width)
    states = []
    step_inputs = gates.index_select(0, tokens).split(running)
    for inputs, factor in zip(step_inputs, attention[tokens].split(running), strict=True):
        state = state[: len(inputs)]
        gate_inputs, candidate_inputs = inputs.split([2 * width, width], dim=1)
        reset, update = torch.sigmoid(gate_inputs + state @ gate_weight.T).chunk(2, dim=1)
        candidate = torch.tanh(candidate_inputs + (reset * state) @ candidate_weight.T)
        state = state + factor[:, None] * update * (candidate - state)
        states.append(state)
    return torch.cat(states).index_select(0, tokens.argsort())


class _Augru(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, offsets: Tensor, weight: Tensor, attention: Tensor | None
    ) -> Tensor:
        states, activations = _augru_forward(gates, offsets, weight, attention, True)
        ctx.save_for_backward(offsets, weight, attention, states, activations)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        grad_gates, grad_weight, grad_attention = _augru_backward(
            grad_states.contiguous(), *ctx.saved_tensors
        )
        return grad_gates, None, grad_weight, grad_attention if ctx.needs_input_grad[3] else None


def _forward(
    gates: Tensor, offsets: Tensor, weight: Tensor, attention: Tensor | None, for_backward: bool
) -> tuple[Tensor, Tensor]:
    """The states and, if a backward pass is to follow, the three gates' activations."""
    states = gates.new_empty(gates.shape[0], weight.shape[1])
    activations = gates.new_empty(gates.shape if for_backward else 0)
    is_transposed = weight.stride(0) == 1 and weight.shape[1] % 16 == 0
    backend.call(
        "augru_forward",
        gates.device,
        gates=gates,
        offsets=offsets,
        weight=None if is_transposed else weight,
        transposed=weight.t() if is_transposed else None,
        attention=attention,
        states=states,
        activations=activations,
    )
    return states, activations


_augru_forward = backend.operator(
    "augru_forward(Tensor gates, Tensor offsets, Tensor weight, Tensor? attention,"
    " bool for_backward) -> (Tensor, Tensor)"
)(_forward)


@backend.operator(
    "augru_backward(Tensor grad_states, Tensor offsets, Tensor weight, Tensor? attention,"
    " Tensor states, Tensor activations) -> (Tensor, Tensor, Tensor)"
)
def _augru_backward(
    grad_states: Tensor,
    offsets: Tensor,
    weight: Tensor,
    attention: Tensor | None,
    states: Tensor,
    activations: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of gates, weight and attention."""
    grad_gates, grad_weight = torch.empty_like(activations), weight.new_empty(weight.shape)
    grad_attention = states.new_empty(0 if attention is None else attention.shape)
    backend.call(
        "augru_backward",
        states.device,
        grad_states=grad_states,
        offsets=offsets,
        weight=weight,
        attention=attention,
        states=states,
        activations=activations,
        grad_gates=grad_gates,
        grad_weight=grad_weight,
        grad_attention=grad_attention,
    )
    return grad_gates, grad_weight, grad_attention
