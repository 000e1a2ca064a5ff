"""Cross-entropy over the whole catalogue, without a batch x items matrix."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import FLOATS, check_ids, check_tensor

BLOCK_LOGITS = 1 << 22


def cross_entropy(queries: Tensor, items: Tensor, targets: Tensor) -> Tensor:
    """`F.cross_entropy(queries @ items.T, targets)`, differentiable in queries and items."""
    check_tensor("items", items, (None, None), FLOATS)
    check_tensor("queries", queries, (None, items.shape[1]), items.dtype, items.device)
    check_tensor("targets", targets, (queries.shape[0],), torch.int64, items.device)
    if queries.numel() == 0 or items.numel() == 0:
        raise ValueError("cross_entropy needs at least one query, one item and one column")
    check_ids("targets", targets, items.shape[0])
    if not backend.provides("cross_entropy", items):
        return cross_entropy_reference(queries, items, targets)
    inputs = queries.contiguous(), items.contiguous(), targets.contiguous()
    return _MeanLoss.apply(*inputs, _cross_entropy, backend.needs_gradients(queries, items))


def cross_entropy_reference(queries: Tensor, items: Tensor, targets: Tensor) -> Tensor:
    gradients = backend.needs_gradients(queries, items)
    return _MeanLoss.apply(queries, items, targets, _blockwise, gradients)


class _MeanLoss(torch.autograd.Function):
    """Takes the gradients along with the loss, so that no logit is computed twice."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, items: Tensor, targets: Tensor, kernel: Any, gradients: bool
    ) -> Tensor:
        losses, *ctx.grads = kernel(queries, items, targets, gradients)
        ctx.kernel = kernel
        ctx.save_for_backward(queries, items, targets)
        return losses.mean()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        # The first backward pass hands over the saved gradients, so a second recomputes them.
        inputs = ctx.saved_tensors
        grad_queries, grad_items = ctx.grads or ctx.kernel(*inputs, True)[1:]
        ctx.grads = None
        scale = grad_loss / grad_queries.shape[0]
        return grad_queries.mul_(scale), grad_items.mul_(scale), None, None, None


@backend.operator(
    "cross_entropy(Tensor queries, Tensor items, Tensor targets, bool gradients)"
    " -> (Tensor, Tensor, Tensor)"
)
def _cross_entropy(
    queries: Tensor, items: Tensor, targets: Tensor, gradients: bool
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = (
        queries.new_empty(queries.shape[0]),
        queries.new_empty(queries.shape if gradients else 0),
        items.new_empty(items.shape if gradients else 0),
    )
    losses, grad_queries, grad_items = outputs
    backend.call(
        "cross_entropy",
        items.device,
        queries=queries,
        items=items,
        targets=targets,
        losses=losses,
        grad_queries=grad_queries,
        grad_items=grad_items,
    )
    return outputs


def _blockwise(
    queries: Tensor, items: Tensor, targets: Tensor, gradients: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Each query's loss and, if asked for, the gradients of their sum."""
    losses = queries.new_empty(len(queries))
    grad_queries = torch.empty_like(queries if gradients else queries[:0])
    grad_items = torch.zeros_like(items if gradients else items[:0])
    step = max(16, BLOCK_LOGITS // len(items))
    for start in range(0, len(queries), step):
        block = slice(start, start + step)
        target = targets[block, None]
        log_chances = torch.log_softmax(queries[block] @ items.T, dim=1)
        own = log_chances.gather(1, target)
        losses[block] = -own[:, 0]
        if gradients:
            grad_logits = log_chances.exp_().scatter_(1, target, own.expm1())
            grad_queries[block] = grad_logits @ items
            grad_items.addmm_(grad_logits.T, queries[block])
    return losses, grad_queries, grad_items
