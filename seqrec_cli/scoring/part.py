"""The named parts of the second stage: feature groups and candidate sources."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.kernels import SparseRows
from seqrec_cli.nn.histories import Histories
from seqrec_cli.scoring.candidates import Candidates

# A feature's name with its (queries, candidates) values, or several names with theirs stacked.
Features = Mapping[str | tuple[str, ...], Tensor]


class Part:
    """Subclass `FeatureGroup`, `CandidateSource`, or both."""

    name: ClassVar[str]

    def __init__(self, dataset: Dataset, stored: Mapping[str, Any], device: torch.device) -> None:
        """The dataset's items include any that were added after training."""
        self.stored = stored

    @classmethod
    def applies(cls, dataset: Dataset, repeats: Repeats) -> bool:
        """Whether a new run on this data, under this repeat policy, gets the part."""
        return True

    @classmethod
    def count(cls, dataset: Dataset) -> Mapping[str, Any]:
        """What the run stores for this part. The dataset holds the training events alone.

        Each value is a number, or has a row per item: a NumPy array or a SciPy sparse matrix. It
        comes back in `self.stored` as a number, a tensor or a `SparseMatrix`.
        """
        return {}


class FeatureGroup(Part):
    """Inputs of the re-ranker."""

    # Whether it is left out for a history with no times, such as a visitor's.
    needs_times: ClassVar[bool] = False
    # Whether its features count a candidate's training events. A cold-start item has none, which
    # the re-ranker would read as a lack of interest, so it gets the other candidates' mean.
    counts_events: ClassVar[bool] = False

    def features(self, candidates: Candidates) -> Features:
        """Each value broadcasts to the shape of `candidates.items`."""
        raise NotImplementedError

    def label(self, feature: str) -> str:
        """The heading under which explanations sum this feature's effect."""
        return self.name


class CandidateSource(Part):
    """Items that the re-ranker scores beside the first stage's best."""

    # The most places of the shortlist that it fills.
    share: ClassVar[float] = 0.1
    # Whether it offers only items of the history, so that it is idle while those are excluded.
    repeats_only: ClassVar[bool] = False

    def scores(self, histories: Histories) -> SparseRows | Tensor:
        """A sparse row of scores per history, or one score per item for everyone.

        The highest become candidates, if the request allows them. -inf offers nothing.
        """
        raise NotImplementedError
