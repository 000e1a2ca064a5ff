"""A dry run of a user's feature groups, so that a fault shows before training, not in serving."""

from collections.abc import Iterable, Mapping

import torch

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError
from seqrec_cli.nn.histories import Histories, Log
from seqrec_cli.scoring.candidates import Candidates
from seqrec_cli.scoring.features import feature_matrix
from seqrec_cli.scoring.part import FeatureGroup, Part
from seqrec_cli.scoring.stored import load_part


@torch.inference_mode()
def try_features(
    parts: Iterable[type[Part]], arrays: Mapping[str, Array], dataset: Dataset, width: int
) -> None:
    """On the first user's history: as it is, and as a visitor's, which has items alone."""
    cpu, count = torch.device("cpu"), dataset.item_count
    full = Log.of(dataset, cpu)
    user, start, end = torch.tensor([[0], [0], [dataset.offsets[1]]])
    items, vectors = torch.zeros(1, 2, dtype=torch.int64), torch.ones(1, width).expand(count, -1)

    def run(group: FeatureGroup, log: Log) -> None:
        histories, usual_gap = Histories(log, user, start, end), None if log.times is None else 1
        candidates = Candidates(histories, items, vectors[:1], vectors, vectors, usual_gap)
        feature_matrix([group], candidates, count)

    for part in parts:
        if isinstance(group := load_part(part, arrays, dataset, count, cpu), FeatureGroup):
            run(group, full)
            try:
                run(group, Log(full.items))
            except (TypeError, AttributeError) as error:
                raise InputError(
                    f"{group.name} fails on a visitor's history, which has no times or kinds "
                    f"({error}). Give the class `needs_times = True`, or check for None."
                ) from error
