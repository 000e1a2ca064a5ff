"""From a request's constraints, which name ids and attributes, to masks over the catalogue."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.dataset import Dataset, Repeats
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError
from seqrec_cli.scoring.loading import repeat_policy
from seqrec_cli.scoring.requests import Constraints
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.ids import as_texts, some_of
from seqrec_cli.serving.request import Request

log = logging.getLogger(__name__)

Texts = tuple[str, ...]
Conditions = tuple[tuple[str, Texts], ...]

_MOST_EXCLUDED_WITHOUT_MASK = 100
_MASKS_KEPT = 32


@dataclass(frozen=True, eq=False)
class Filters:
    """A recommender's own constraints, which every request adds to."""

    dataset: Dataset
    catalogue: Catalogue
    device: torch.device
    repeats: Repeats
    allowed: Tensor | None = None

    def narrowed(self, request: Request) -> Self:
        """With this request's filters for every later one."""
        only, excluded, where = _hashable(request)
        return replace(self, allowed=self._mask(only, excluded, where))

    def constraints(self, request: Request) -> Constraints:
        allows_repeats = self._policy(request.repeats) == "allow"
        only, excluded, where = _hashable(request)
        if len(excluded) > min(_MOST_EXCLUDED_WITHOUT_MASK, len(self.catalogue) - 1):
            return Constraints(allows_repeats, self._cached_mask(only, excluded, where))
        allowed = self.allowed if only is None and not where else self._cached_mask(only, (), where)
        few = tuple(self._listed(excluded, "to exclude").tolist()) if excluded else ()
        return Constraints(allows_repeats, allowed, few)

    @cached_property
    def _policy(self) -> Callable[[str | None], Repeats]:
        return lru_cache(lambda asked: repeat_policy(self.dataset, asked, self.repeats))

    @cached_property
    def _cached_mask(self) -> Callable[[Texts | None, Texts, Conditions], Tensor]:
        """Equal filters get the same tensor, so that their requests share one scan."""
        return lru_cache(_MASKS_KEPT)(self._mask)

    def _mask(self, only: Texts | None, excluded: Texts, where: Conditions) -> Tensor:
        mask = np.full(len(self.catalogue), only is None)
        if only is not None:
            if not (self.catalogue.ids.numbers(only) >= 0).any():
                cause = f"knows none of {some_of(only, 3)}" if only else "was given none"
                raise InputError(
                    f"No item is left to recommend: of the items to keep, the run {cause}. Give "
                    f"--only ids as they are in the log, such as {self.catalogue.ids[0]!r}."
                )
            mask[self._listed(only, "to keep")] = True
        mask[self._listed(excluded, "to exclude")] = False
        for name, values in where:
            mask &= self.catalogue.having(name, values)
        allowed = torch.as_tensor(mask, device=self.device)
        allowed = allowed if self.allowed is None else allowed & self.allowed
        if not allowed.any():
            raise InputError(
                "No item is left to recommend: none passes every filter. Loosen one. For either "
                "of two values, write --where 'FIELD=A|B'."
            )
        return allowed

    def _listed(self, item_ids: Texts, purpose: str) -> Array:
        items, strangers = self.catalogue.ids.known(item_ids)
        if strangers:
            log.warning(f"Skipped unknown items among those {purpose}: {some_of(strangers)}.")
        return items


def _hashable(request: Request) -> tuple[Texts | None, Texts, Conditions]:
    only, where = request.only, request.where or ()
    pairs = where.items() if isinstance(where, Mapping) else where
    return (
        None if only is None else tuple(as_texts(only)),
        tuple(as_texts(request.exclude)),
        tuple((name, tuple(as_texts(values))) for name, values in pairs),
    )
