"""ADAR, from the outline in the FLSIE paper. See docs/baselines.md."""

import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset
from seqrec_cli.models import register
from seqrec_cli.models.bpr import Bpr, BprSettings
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import Linear, field_vectors


@register
class Adar(Bpr):
    """Matrix factorisation in which each user weighs the attributes of items by attention."""

    name = "adar"

    def __init__(self, dataset: Dataset, settings: BprSettings) -> None:
        super().__init__(dataset, settings)
        self.fields = field_vectors(dataset.item_fields, settings.width)
        if self.fields:
            self.attention = Linear(settings.width, 1 + len(self.fields))
        else:
            self.note = (
                f"The dataset {dataset.name} has no item attributes, so adar runs on ids alone, "
                "as plain matrix factorisation. Add them with `seqrec prepare --items FILE`."
            )

    def encode(self, histories: Histories) -> Tensor:
        users = super().encode(histories)
        if not self.fields:
            return users
        # One weighted copy of the user's embedding per feature, concatenated. Its dot product with
        # the item's concatenated features is then the attention-weighted score.
        return (self.attention(users).softmax(1)[:, :, None] * users[:, None]).flatten(1)

    def item_vectors(self, items: Tensor, as_of: Tensor | None = None) -> Tensor:
        attributes = [field(items, not items.is_cpu)[0] for field in self.fields.values()]
        return torch.cat([self.items(items), *attributes], 1)
