"""Cold start: items that the model never saw, scored from their attributes."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqrec_cli.data.dataset import Dataset, Field, Texts
from seqrec_cli.data.ragged import offsets_of, ranges
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.ids import IdLookup, some_of

log = logging.getLogger(__name__)


def check_takes_new_items(run: Run, scorer: Scorer) -> None:
    if not run.dataset.item_fields:
        raise InputError(
            f"New items are scored from their attributes, and the dataset {run.dataset.name} has "
            "none. Prepare it with --items FILE, and train again."
        )
    if not scorer.model.takes_new_items:
        raise InputError(
            f"The run {run.name} knows items by their ids, so it cannot score new ones. "
            "flsie with its default settings can: seqrec train flsie."
        )


def longer_catalogue(
    catalogue: Catalogue, ids: Texts, names: Texts | None, fields: Sequence[Field]
) -> Catalogue:
    """With the listed items that it lacks. One with no attribute to go by is left out."""
    texts = ids.tolist()
    is_new = catalogue.ids.numbers(texts) < 0
    has_attribute = np.any([np.diff(field.offsets) > 0 for field in fields], 0)
    if blank := [texts[row] for row in np.flatnonzero(is_new & ~has_attribute)]:
        log.warning(f"Skipped new items with no attribute that the run knows: {some_of(blank)}.")
    rows = np.flatnonzero(is_new & has_attribute)
    known = "" if is_new.all() else f" {np.count_nonzero(~is_new):,} of the table are not new."
    log.info(f"Added {len(rows):,} new item{'s' * (len(rows) != 1)}.{known}")

    all_names = catalogue.names
    if all_names is not None or names is not None:
        all_names = _joined(
            all_names or Texts.of([""] * len(catalogue)),
            Texts.of("" if names is None else names[row] for row in rows.tolist()),
        )
    return Catalogue(
        IdLookup(catalogue.ids.trained, (*catalogue.ids.added, *(texts[row] for row in rows))),
        all_names,
        tuple(_with_rows(*pair, rows) for pair in zip(catalogue.fields, fields, strict=True)),
    )


def longer_dataset(dataset: Dataset, catalogue: Catalogue) -> Dataset:
    """The dataset with the catalogue's added items, which have no events."""
    all_ids = _joined(catalogue.ids.trained, Texts.of(catalogue.ids.added))
    return replace(dataset, item_ids=all_ids, item_fields=catalogue.fields)


def _joined(first: Texts, second: Texts) -> Texts:
    offsets = np.concatenate([first.offsets, first.offsets[-1] + second.offsets[1:]])
    return Texts(np.concatenate([first.utf8, second.utf8]), offsets)


def _with_rows(field: Field, more: Field, rows: Array) -> Field:
    starts, ends = more.offsets[rows], more.offsets[rows + 1]
    return replace(
        field,
        offsets=np.concatenate([field.offsets, field.offsets[-1] + offsets_of(ends - starts)[1:]]),
        codes=np.concatenate([field.codes, more.codes[ranges(starts, ends)]]),
    )
