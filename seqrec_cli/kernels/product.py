"""A dense layer on the kernels' own matrix product."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import FLOATS, check_tensor

# The native product repacks the weight on each call, which pays off only with many rows, and
# needs the weight to fit in cache.
FEWEST_ROWS = 64
LARGEST_WEIGHT = 1 << 20


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear(inputs, weight, bias)`, natively where there are many rows and a small weight."""
    check_tensor("weight", weight, (None, None), FLOATS)
    out_width, in_width = weight.shape
    leading = (None,) * (getattr(inputs, "ndim", 1) - 1)
    check_tensor("inputs", inputs, (*leading, in_width), weight.dtype, weight.device)
    if bias is not None:
        check_tensor("bias", bias, (out_width,), weight.dtype, weight.device)
    suits = 0 < weight.numel() <= LARGEST_WEIGHT and inputs.numel() >= FEWEST_ROWS * in_width
    if not (suits and backend.provides("linear_forward", weight)):
        return functional.linear(inputs, weight, bias)
    if inputs.dim() == 2:
        return _Linear.apply(inputs.contiguous(), weight, bias)
    outputs = _Linear.apply(inputs.reshape(-1, in_width), weight, bias)
    return outputs.view(*inputs.shape[:-1], out_width)


def matmul(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, for a bias of (columns,) or (rows, 1). Native in inference mode."""
    kernel = backend.native("matmul", left.device) if torch.is_inference_mode_enabled() else None
    if kernel is None or left.dtype != torch.float32 or not left.shape[1]:
        return left.mm(right) if bias is None else torch.addmm(bias, left, right)
    results = left.new_empty(left.shape[0], right.shape[1])
    row_bias, column_bias = (
        (bias.view(-1), None) if bias is not None and bias.dim() == 2 else (None, bias)
    )
    kernel(left=left, right=right, row_bias=row_bias, column_bias=column_bias, results=results)
    return results


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _linear_forward(inputs, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        inputs, weight = ctx.saved_tensors
        grads = _linear_backward(
            grad_outputs.contiguous(), inputs, weight, needed[0], needed[1] or needed[2]
        )
        return tuple(grad if need else None for grad, need in zip(grads, needed, strict=True))


@backend.operator("linear_forward(Tensor inputs, Tensor weight, Tensor? bias) -> Tensor")
def _linear_forward(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs = inputs.new_empty(inputs.shape[0], weight.shape[0])
    backend.call(
        "linear_forward", inputs.device, inputs=inputs, weight=weight, bias=bias, outputs=outputs
    )
    return outputs


@backend.operator(
    "linear_backward(Tensor grad_outputs, Tensor inputs, Tensor weight, bool for_inputs,"
    " bool for_weight) -> (Tensor, Tensor, Tensor)"
)
def _linear_backward(
    grad_outputs: Tensor, inputs: Tensor, weight: Tensor, for_inputs: bool, for_weight: bool
) -> tuple[Tensor, Tensor, Tensor]:
    grad_inputs = inputs.new_empty(inputs.shape if for_inputs else 0)
    grad_weight = inputs.new_empty(weight.shape if for_weight else 0)
    grad_bias = inputs.new_empty(weight.shape[0] if for_weight else 0)
    backend.call(
        "linear_backward",
        inputs.device,
        grad_outputs=grad_outputs,
        inputs=inputs,
        weight=weight,
        grad_inputs=grad_inputs,
        grad_weight=grad_weight,
        grad_bias=grad_bias,
    )
    return grad_inputs, grad_weight, grad_bias
