"""Features from the network's own vectors."""

import torch

from seqrec_cli.kernels import gathered_dots
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.part import FeatureGroup, Features
from seqrec_cli.scoring.registry import register


@register
class ModelScore(FeatureGroup):
    """The network's score, its distance from the best candidate's, and the history's length."""

    name = "model"

    def features(self, candidates: Candidates) -> Features:
        queries, items = candidates.queries, candidates.items
        one_each = torch.arange(queries.shape[0] + 1, device=items.device)
        scores = gathered_dots(queries, one_each, candidates.vectors, items)
        best = scores.masked_fill(candidates.is_empty, -1e9).amax(1, keepdim=True)
        return {"score": scores, "behind_best": scores - best, "length": candidates.log_lengths}


@register
class Nearest(FeatureGroup):
    """The candidate's largest cosine with a recent item."""

    name = "nearest"

    def features(self, candidates: Candidates) -> Features:
        return {"cosine": candidates.recent.reduce(candidates.cosines)}


@register
class Similarity(FeatureGroup):
    """The mean cosine with the recent items; and of its fourth power, which favours close ones."""

    name = "similarity"

    def features(self, candidates: Candidates) -> Features:
        sharp = candidates.cosines.relu().square_().square_()
        return {
            candidates.names("mean"): candidates.means(candidates.cosines),
            candidates.names("sharp"): candidates.means(sharp),
        }
