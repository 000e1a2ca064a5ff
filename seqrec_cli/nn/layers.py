"""Layers that several models share."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqrec_cli import kernels
from seqrec_cli.data.dataset import Field, Texts
from seqrec_cli.kernels.product import FEWEST_ROWS, LARGEST_WEIGHT
from seqrec_cli.nn.windows import Windows, distinct

_fills_tables = ContextVar("fills_tables", default=True)


@contextmanager
def unfilled_tables() -> Iterator[None]:
    """For building a model whose stored weights will replace its tables' memory unread."""
    token = _fills_tables.set(False)
    try:
        yield
    finally:
        _fills_tables.reset(token)


class Table(nn.Module):
    """An embedding table. Read it by calling it, so that the optimiser sees the rows in use.

    `keys` names the rows, which lets a run on a newer log warm-start from this one's embeddings.
    Values that the model's constructor writes to `weight` are kept, and the rest drawn at random.
    """

    def __init__(self, keys: Texts, width: int, deviation: float = 0.02) -> None:
        super().__init__()
        self.keys = keys
        self.deviation = deviation
        # numpy asks for huge pages, which make scattered reads of a large table faster.
        weight = torch.from_numpy(np.empty((len(keys), width), np.float32))
        self.weight = nn.Parameter(weight.fill_(torch.nan) if _fills_tables.get() else weight)
        self.reads: list[tuple[Tensor, Tensor]] | None = None

    @torch.no_grad()
    def initialise(self) -> None:
        """Draw the values that are still unset, which is NaN."""
        is_unset = self.weight.isnan()
        if is_unset.all():
            self.weight.normal_(std=self.deviation)
        else:
            drawn = torch.empty_like(self.weight).normal_(std=self.deviation)
            torch.where(is_unset, drawn, self.weight, out=self.weight)

    def forward(self, ids: Tensor) -> Tensor:
        flat = ids.flatten()
        if self.reads is None or not torch.is_grad_enabled():
            rows = self.weight.index_select(0, flat)
        else:
            rows = self.weight.detach().index_select(0, flat).requires_grad_()
            self.reads.append((flat, rows))
        return rows if ids.dim() == 1 else rows.view(*ids.shape, -1)


class FieldVectors(nn.Module):
    """One attribute's vector for each item or user: the mean over its values, else zeros."""

    offsets: Tensor
    codes: Tensor

    def __init__(self, field: Field, width: int) -> None:
        super().__init__()
        self.field = field
        self.values = Table(field.values, width)
        self.most_values = int(np.diff(field.offsets).max(initial=1))
        self.register_buffer("offsets", torch.as_tensor(field.offsets), persistent=False)
        self.register_buffer("codes", torch.as_tensor(field.codes), persistent=False)

    def forward(self, rows: Tensor, fixed_shapes: bool = False) -> tuple[Tensor, Tensor]:
        """The vectors, and which rows have the attribute. Row -1 has none."""
        starts, ends = self.offsets[rows.clamp(min=0)], self.offsets[rows + 1]
        windows = Windows.over(starts, ends, self.most_values if fixed_shapes else None)
        codes = self.codes.index_select(0, windows.positions).long()
        used, places = distinct(codes, len(self.values.keys), fixed_shapes)
        return windows.mean(self.values(used), places), ends > starts


def field_vectors(fields: Sequence[Field], width: int) -> nn.ModuleDict:
    """A FieldVectors for each field that has values, under a key that follows its name."""
    return nn.ModuleDict(
        {_key_of(each.name): FieldVectors(each, width) for each in fields if len(each.codes)}
    )


def _key_of(name: str) -> str:
    """Any text as a key that is safe and short enough for a module's name and a file's."""
    encoded = name.encode()
    return (encoded if len(encoded) < 32 else hashlib.sha256(encoded).digest()).hex()


class Linear(nn.Linear):
    transposed: Tensor | None = None

    def prepare_for_scoring(self) -> None:
        """Keep the weight as the product reads it, if it is small."""
        if self.weight.numel() <= LARGEST_WEIGHT:
            self.transposed = self.weight.t().contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        if self.transposed is not None and inputs.dim() == 2 and inputs.shape[0] < FEWEST_ROWS:
            return kernels.matmul(inputs, self.transposed, self.bias)
        return kernels.linear(inputs, self.weight, self.bias)


class Recurrence(nn.Module):
    """The papers' GRU over each window; with attention, their AUGRU."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.inputs = Linear(input_width, 3 * width)
        self.weight = nn.Parameter(torch.empty(3 * width, width))
        nn.init.uniform_(self.weight, -(width**-0.5), width**-0.5)

    def prepare_for_scoring(self) -> None:
        """Store the weight by columns, as the CPU's kernel reads it."""
        if self.weight.is_cpu:
            self.weight.data = self.weight.t().contiguous().t()

    def forward(self, inputs: Tensor, windows: Windows, attention: Tensor | None = None) -> Tensor:
        return kernels.augru(self.inputs(inputs), windows.offsets, self.weight, attention)


def with_bias(vectors: Tensor, bias: Tensor | None = None) -> Tensor:
    """One more dimension: an item's bias, or the 1 of a query that picks it up."""
    if bias is None:
        return functional.pad(vectors, (0, 1), value=1.0)
    return torch.cat([vectors, bias], dim=-1)


def dropout(vectors: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`. On the CPU its cost is the random numbers, so each serves eight elements."""
    if not (training and rate):
        return vectors
    if not vectors.is_cpu:
        return functional.dropout(vectors, rate)
    words = torch.empty(-(-vectors.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    chances = words.view(torch.uint8)[: vectors.numel()].view(vectors.shape)
    dropped = min(round(rate * 256), 255)
    return vectors * chances.ge_(dropped).to(vectors.dtype).mul_(256 / (256 - dropped))


class Dropout(nn.Dropout):
    def forward(self, vectors: Tensor) -> Tensor:
        return dropout(vectors, self.p, self.training)
