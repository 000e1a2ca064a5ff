"""The second stage: a linear term plus one small hidden layer over a candidate's features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from seqrec_cli.data.storage import Array
from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import check_tensor

FOLDS = 2
_PAIRS_IN_CACHE = 13_000


@dataclass(frozen=True)
class Ranker:
    """The mean of one network per fold of users. Each was fitted without its own fold.

    Features come as they are: their standardisation is folded into the first layer.
    """

    weights: Tensor  # (folds, 1 + hidden, features); row 0 is the linear term
    biases: Tensor  # (folds, 1 + hidden)
    outputs: Tensor  # (folds, hidden)

    def __post_init__(self) -> None:
        check_tensor("weights", self.weights, (None, None, None), torch.float32)
        folds, units, _ = self.weights.shape
        check_tensor("biases", self.biases, (folds, units), torch.float32, self.weights.device)
        check_tensor(
            "outputs", self.outputs, (folds, units - 1), torch.float32, self.weights.device
        )

    def rescore(
        self, features: Tensor, candidates: Tensor, cross_fitted_for: Tensor | None = None
    ) -> Tensor:
        """The scores of a call, with -inf for NaN and in empty places. It has no gradient."""
        device = self.weights.device
        if not backend.has("rescore", device):
            scores = self(features, cross_fitted_for)
            return scores.masked_fill((candidates < 0) | scores.isnan(), -torch.inf)
        check_tensor("candidates", candidates, (None, None), torch.int64, device)
        shape, own_folds = (self.weights.shape[2], *candidates.shape), None
        check_tensor("features", features, shape, torch.float32, device)
        if cross_fitted_for is not None:
            check_tensor("users", cross_fitted_for, shape[1:2], torch.int64, device)
            own_folds = cross_fitted_for % FOLDS
        scores = features.new_empty(shape[1:])
        arrays = (
            features,
            candidates.contiguous(),
            own_folds,
            self.weights,
            self.biases,
            self.outputs,
        )
        backend.call("rescore", device, *arrays, *self.outputs.shape, *shape, scores)
        return scores

    def __call__(self, features: Tensor, cross_fitted_for: Tensor | None = None) -> Tensor:
        """Scores (queries, candidates) from features (features, queries, candidates).

        With users given, each is scored by the network that never saw their validation target.
        """
        parts = [
            self._fold_scores(part)
            for part in features.flatten(1).split(
                _PAIRS_IN_CACHE if features.is_cpu else 1 << 20, 1
            )
        ]
        scores = torch.cat(parts, 1).view(len(self.weights), *features.shape[1:])
        if cross_fitted_for is None:
            return scores.mean(0)
        return scores[cross_fitted_for % FOLDS, torch.arange(scores.shape[1], device=scores.device)]

    def _fold_scores(self, features: Tensor) -> Tensor:
        layer = torch.addmm(self.biases.view(-1, 1), self.weights.flatten(0, 1), features)
        layer = layer.unflatten(0, self.biases.shape)
        return torch.baddbmm(layer[:, :1], self.outputs[:, None], layer[:, 1:].relu())[:, 0]

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy() for name, tensor in vars(self).items()}

    @classmethod
    def of(cls, arrays: Mapping[str, Array], device: torch.device) -> Self:
        return cls(**{name: torch.as_tensor(each, device=device) for name, each in arrays.items()})
