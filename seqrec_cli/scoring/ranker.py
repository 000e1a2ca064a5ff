"""The re-ranker: a linear term plus one small hidden layer over a candidate's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError
from seqrec_cli.kernels import matmul
from seqrec_cli.kernels.checks import check_tensor

FOLDS = 2
_PAIRS_IN_CACHE = 3200


@dataclass(frozen=True)
class Ranker:
    """The mean of one network per fold of users. Each was fitted without its own fold.

    Features come as they are: their standardisation is folded into the first layer.
    """

    features: tuple[str, ...]
    weights: Tensor  # (folds, 1 + hidden, features); row 0 is the linear term
    biases: Tensor  # (folds, 1 + hidden)
    outputs: Tensor  # (folds, hidden)

    def __post_init__(self) -> None:
        check_tensor("weights", self.weights, (None, None, len(self.features)), torch.float32)
        (folds, units, _), device = self.weights.shape, self.weights.device
        check_tensor("biases", self.biases, (folds, units), torch.float32, device)
        check_tensor("outputs", self.outputs, (folds, units - 1), torch.float32, device)

    def __call__(self, features: Tensor, cross_fitted_for: Tensor | None = None) -> Tensor:
        """Scores (queries, candidates) from features (features, queries, candidates).

        With users given, each is scored by the network that never saw their validation target.
        """
        weights, biases, floors, readout = self._layers
        pairs, step = features.flatten(1), _PAIRS_IN_CACHE if features.is_cpu else 1 << 20
        parts = [
            matmul(readout, matmul(weights, each, biases).clamp_min_(floors))
            for each in (pairs.split(step, 1) if pairs.shape[1] > step else [pairs])
        ]
        scores = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        scores = scores.view(scores.shape[0], *features.shape[1:])
        if cross_fitted_for is None:
            return scores[-1]
        return scores[cross_fitted_for % FOLDS, torch.arange(scores.shape[1], device=scores.device)]

    @cached_property
    def _layers(self) -> tuple[Tensor, ...]:
        """All folds as one network. It has an output per fold, and then one for their mean."""
        # A floor of 0 is a ReLU, and one of -inf lets the linear term through.
        floors = functional.pad(torch.zeros_like(self.outputs), (1, 0), value=-torch.inf)
        readout = torch.block_diag(*functional.pad(self.outputs, (1, 0), value=1))
        readout = torch.cat([readout, readout.mean(0, keepdim=True)])
        return self.weights.flatten(0, 1), self.biases.reshape(-1, 1), floors.view(-1, 1), readout

    def reading(self, features: Sequence[str]) -> Self:
        """The same function of these features, in their order. Any that it lacks get no weight."""
        if missing := sorted({*self.features} - {*features}):
            raise InputError(
                f"The re-ranker was fitted with the feature {missing[0]!r}, which its group no "
                "longer gives. Restore that feature, or train again."
            )
        places = {name: place for place, name in enumerate(self.features)}
        columns = [places.get(name, -1) for name in features]
        weights = functional.pad(self.weights, (0, 1))[:, :, columns]
        return replace(self, features=tuple(features), weights=weights)

    def arrays(self) -> dict[str, Array]:
        names = ("weights", "biases", "outputs")
        return {name: getattr(self, name).cpu().numpy() for name in names}

    @classmethod
    def of(cls, features: Sequence[str], arrays: Mapping[str, Array], device: torch.device) -> Self:
        tensors = {name: torch.as_tensor(each, device=device) for name, each in arrays.items()}
        return cls(tuple(features), **tensors)
