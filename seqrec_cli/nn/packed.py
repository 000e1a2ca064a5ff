"""Operations across the tokens of each window, on the flat array of all windows' tokens."""

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.nn.layers import dropout
from seqrec_cli.nn.windows import Windows

# Bounds the memory of scoring many long windows.
_LOGITS_AT_ONCE = 1 << 23


def prefixes(windows: Windows, newest: Tensor, most: int) -> Windows:
    """Per query: its newest token and those before it in the same window, at most `most`.

    The positions index the tokens of `windows`, so work per token is done once for all queries.
    """
    ends = newest + 1
    starts = ends - (windows.steps.index_select(0, newest) + 1).clamp(max=most)
    return Windows.over(starts, ends, None if windows.live is None else most)


def maximum(windows: Windows, vectors: Tensor) -> Tensor:
    """Per window: the largest value in each column of its tokens' vectors, or zeros."""
    rows = torch.arange(len(vectors), device=vectors.device)
    if windows.live is None:
        return functional.embedding_bag(rows, vectors, windows.offsets[:-1], mode="max")
    rows = torch.minimum(rows, windows.spread(windows.last))
    peaks = functional.embedding_bag(rows, vectors, windows.offsets[:-1], mode="max")
    return peaks * (windows.lengths > 0)[:, None]


class Attention:
    """Scaled dot-product attention within each window.

    The tokens are cut into blocks as long as the longest window. A window then lies in at most
    two neighbouring blocks, so time and memory follow the tokens, however uneven the windows are.
    """

    def __init__(
        self, windows: Windows, causal: bool = False, to_itself: bool = True, recency: float = 0.0
    ) -> None:
        """Without `to_itself`, a token attends to itself only where it is alone.

        `recency` lowers a logit by that much for each step between the two tokens.
        """
        self.token_count = len(windows.owners)
        if windows.live is None:
            self.size = max(int(windows.lengths.max()), 1)
            self.before, self.after = 1, int(not causal)
        else:
            self.size, self.before, self.after = self.token_count // len(windows), 0, 0
        self.block_count = max(-(-self.token_count // self.size), 1)

        steps, lengths = windows.steps, windows.spread(windows.lengths)
        # A token attends to those from `first` (0 or less) to `last` places away from it.
        self.first = self._blocks(-steps[:, None])
        later = (lengths - 1 - steps).clamp(min=0, max=0 if causal else None)
        self.last = self._blocks(later[:, None])
        places = torch.arange(
            -self.before * self.size, (1 + self.after) * self.size, device=steps.device
        )
        self.distances = places - torch.arange(self.size, device=steps.device)[:, None]
        self.recency, self.to_itself = recency, to_itself

    def __call__(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        heads: int = 1,
        dropout_rate: float = 0.0,
    ) -> Tensor:
        """Per token: its weighted sum of values. All three have shape (tokens, width)."""
        width = values.shape[1]
        queries, keys, values = (
            blocks.unflatten(2, (heads, width // heads)).transpose(1, 2)
            for blocks in (self._blocks(queries), self._reach(keys), self._reach(values))
        )
        scale = (width // heads) ** -0.5
        step = max(_LOGITS_AT_ONCE // (heads * self.distances.numel()), 1)
        parts = []
        for start in range(0, self.block_count, step):
            some = slice(start, start + step)
            logits = torch.add(self._bias(some), queries[some] @ keys[some].mT, alpha=scale)
            weights = dropout(logits.softmax(3), dropout_rate, training=True)
            parts.append((weights @ values[some]).transpose(1, 2))
        return torch.cat(parts).reshape(-1, width)[: self.token_count]

    def _bias(self, blocks: slice) -> Tensor:
        """The attention mask plus the recency bias, for these blocks and all heads."""
        first, last, distances = self.first[blocks], self.last[blocks], self.distances
        hidden = (distances < first) | (distances > last)
        if not self.to_itself:
            hidden |= (distances == 0) & (first < last)
        return torch.where(hidden, -torch.inf, -self.recency * distances.abs())[:, None]

    def _blocks(self, per_token: Tensor, before: int = 0, after: int = 0) -> Tensor:
        """(blocks, size, width), padded with `before` and `after` blocks of zeros."""
        spare = (self.block_count + after) * self.size - self.token_count
        padded = functional.pad(per_token, (0, 0, before * self.size, spare))
        return padded.unflatten(0, (-1, self.size))

    def _reach(self, per_token: Tensor) -> Tensor:
        """Per block: its tokens, concatenated with those of the blocks that it attends to."""
        blocks = self._blocks(per_token, self.before, self.after)
        shifts = range(self.before + 1 + self.after)
        return torch.cat([blocks[shift : shift + self.block_count] for shift in shifts], 1)


def additive(past: Windows, queries: Tensor, keys: Tensor, direction: Tensor) -> Tensor:
    """Per token of `prefixes`: `direction · sigmoid(its window's query + its key)`."""
    return past.spread(queries).add_(keys.index_select(0, past.positions)).sigmoid_() @ direction
