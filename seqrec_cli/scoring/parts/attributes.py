from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.kernels import SparseMatrix
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.part import FeatureGroup, Features
from seqrec_cli.scoring.registry import register

MOST_FIELDS = 4


@register
class AttributeOverlap(FeatureGroup):
    """Per attribute: the cosine with the recent items' values, plain and weighted by rarity."""

    name = "attributes"

    @classmethod
    def applies(cls, dataset: Dataset, repeats: Repeats) -> bool:
        return bool(dataset.item_fields)

    def __init__(self, dataset: Dataset, stored: Mapping[str, Any], device: torch.device) -> None:
        self.fields = {}
        for field in dataset.item_fields[:MOST_FIELDS]:
            sizes = np.diff(field.offsets)
            plain = np.repeat(sizes.clip(min=1) ** -0.5, sizes)
            rarities = np.log(dataset.item_count / np.bincount(field.codes)[field.codes])
            self.fields[field.name] = [
                SparseMatrix.of(field.offsets, field.codes, values, len(field.values), device)
                for values in (np.stack([plain, plain * rarities], 1), plain)
            ]

    def features(self, candidates: Candidates) -> Features:
        return {
            candidates.names(f"{name}.plain", f"{name}.rare"): candidates.matches(
                both, candidates.shares, probes=plain
            ).flatten(0, 1)
            for name, (both, plain) in self.fields.items()
        }

    def label(self, feature: str) -> str:
        return f"same {feature.rsplit('.', 2)[0]}"
