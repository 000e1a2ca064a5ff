"""FLSIE's queries from one native call, for scoring on a CPU. The model is the reference."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqrec_cli.data.fields import joined_rows
from seqrec_cli.kernels import backend
from seqrec_cli.kernels.checks import check_tensor
from seqrec_cli.nn.histories import Histories
from seqrec_cli.nn.layers import FieldVectors

if TYPE_CHECKING:
    from seqrec_cli.models.flsie import Flsie

_ROW_MULTIPLE = 16


class NativeFlsie:
    """Holds a copy of the small weights, so the model must no longer change."""

    @torch.no_grad()
    def __init__(self, model: "Flsie") -> None:
        self.model, settings = model, model.settings
        ids = model.ids.weight.detach().contiguous()
        fields = [cast(FieldVectors, each) for each in model.fields.values()]
        self._item_count = len(fields[0].offsets) - 1 if fields else len(ids)
        offsets, codes = (
            torch.as_tensor(each)
            for each in joined_rows([each.field for each in fields], self._item_count)
        )
        values = torch.cat([ids[:0], *(each.values.weight for each in fields)])
        kinds = ids[:0] if model.kinds is None else model.kinds.weight.detach().contiguous()
        biases = model.age_biases
        self._constants: tuple[Tensor | float, ...] = (
            *(ids, len(ids), offsets, codes, values, len(fields), kinds, len(kinds)),
            *(_dense_weights(model), settings.width, biases.shape[1], settings.short_window),
            *(len(biases), cast(nn.LayerNorm, model.query_norm).eps),
            *(settings.cosine, settings.temperature),
        )
        self._has_kinds = len(kinds) > 0
        is_shared = not (settings.user_vector or model.user_fields)
        self._attender = model.shared_query.detach().clone() if is_shared else None

    def __call__(self, histories: Histories) -> Tensor:
        device, width = histories.ends.device, self.model.settings.width
        if not backend.has("flsie_queries", device):
            return self.model.queries(histories)
        attenders, stride = self._attender, 0
        if attenders is None:
            attenders, stride = self.model.user_vectors(histories), width
            check_tensor("attenders", attenders, (len(histories), width), torch.float32, device)
        queries = attenders.new_empty(len(histories), width)
        kinds = histories.log.kinds if self._has_kinds else None
        times = histories.log.times if self.model.settings.times else None
        inputs = *histories.native, self._item_count, *self._constants, kinds, times
        backend.call("flsie_queries", device, *inputs, attenders, stride, queries)
        return queries


def _dense_weights(model: "Flsie") -> Tensor:
    """In the order and layout in which csrc/cpu/kernels/flsie.cpp reads them."""
    width, parts = model.settings.width, []
    for layer in (model.extractor, model.evolver):
        parts += [layer.inputs.weight.T, layer.inputs.bias, *layer.weight.T.split(2 * width, 1)]
    projections = [cast(nn.Linear, each) for each in model.long_projections]
    parts += [model.guide.weight.T, *(each.weight.T for each in projections)]
    parts.append(torch.stack([each.bias for each in projections]).sum(0))
    for norm in (model.event_norm, model.query_norm):
        parts += [*norm.parameters()]
    parts += [model.last_weights, model.age_biases, model.wait_biases]
    padded = (functional.pad(part, (0, -part.shape[-1] % _ROW_MULTIPLE)) for part in parts)
    return torch.cat([part.flatten() for part in padded])
