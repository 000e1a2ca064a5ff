"""From ordered histories to a split Dataset, on numpy alone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from seqrec_cli.data import splits
from seqrec_cli.data.dataset import Dataset, Field, Repeats, Split, Texts
from seqrec_cli.data.ragged import offsets_of
from seqrec_cli.data.repeats import automatic_repeats
from seqrec_cli.data.storage import Array
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

# "orders" is the default for a log that has order ids, "few orders" where few events have one,
# and "auto" for any other.
SplitChoice = Literal["auto", "orders", "few orders", "last", "basket", "time"] | splits.GivenParts

_ENOUGH_KNOWN_USERS = 1000  # to validate and test on, however many histories are anonymous


@dataclass(frozen=True, eq=False)
class Histories:
    """Events grouped by user, oldest first. Each member means what it does in a Dataset."""

    user_ids: Texts
    item_ids: Texts
    offsets: Array
    items: Array
    times: Array | None = None
    session_ages: Array | None = None
    kinds: Array | None = None
    kind_names: tuple[str, ...] = ()
    anonymous: Array | None = None
    baskets: Array | None = None

    @property
    def basket_keys(self) -> Array | None:
        return self.baskets if self.times is None else self.times

    @classmethod
    def of(cls, users: Sequence[str], items: Sequence[str], times: Array | None = None) -> Self:
        """From one id pair per event. Times are microseconds; equal times keep their order."""
        user_ids, user_codes = _number(users)
        item_ids, item_codes = _number(items)
        times = None if times is None else np.asarray(times, np.int64)
        order = np.lexsort((user_codes,) if times is None else (times, user_codes))
        offsets = offsets_of(np.bincount(user_codes))
        ordered_times = None if times is None else times[order]
        return cls(user_ids, item_ids, offsets, item_codes[order], ordered_times)


@dataclass(frozen=True, eq=False)
class Attributes:
    """What is known of each item or user, row for row with their ids."""

    names: Texts | None = None
    fields: tuple[Field, ...] = ()


def assemble(
    name: str,
    histories: Histories,
    items: Attributes | None = None,
    users: Attributes | None = None,
    *,
    split: SplitChoice = "last",
    repeats: Repeats | Literal["auto"] = "auto",
    valid_from: int | None = None,
    test_from: int | None = None,
) -> Dataset:
    """Split the histories and settle the repeat policy. Nothing is stored."""
    if isinstance(split, splits.GivenParts):
        chosen = splits.split_given(histories.offsets, histories.basket_keys, split)
    else:
        chosen = _split(histories, split, valid_from, test_from)
        chosen = _sparing_anonymous(chosen, histories)
    if repeats == "auto":
        repeats = automatic_repeats(
            histories.offsets, histories.items, chosen.train_ends, histories.anonymous
        )
    return Dataset(
        name=name,
        split=chosen,
        repeats=repeats,
        item_names=items.names if items else None,
        item_fields=items.fields if items else (),
        user_fields=users.fields if users else (),
        **vars(histories),
    )


def _split(histories: Histories, kind: str, valid_from: int | None, test_from: int | None) -> Split:
    offsets, times, keys = histories.offsets, histories.times, histories.basket_keys
    if kind == "auto" and times is not None and splits.ends_in_baskets(offsets, times):
        log.info(
            "Most users' last two events share a time, as in an order log, so whole baskets are "
            "held out. `--split last` holds out single events."
        )
        return splits.split_basket(offsets, times)
    if kind == "few orders" and keys is not None:
        baskets = _split_orders(offsets, keys, histories.anonymous)
        if splits.tests_enough(baskets, int(np.count_nonzero(np.diff(offsets) >= 3))):
            return baskets
    if kind in ("auto", "last", "few orders"):
        return splits.split_last(offsets)
    if kind == "orders" and keys is not None:
        return _split_orders(offsets, keys, histories.anonymous)
    if kind == "basket" and keys is not None:
        return splits.split_basket(offsets, keys)
    if times is None:
        raise InputError(
            f"--split {kind} needs times, and this log has none. Name their column with "
            "--time-col, or use --split last."
        )
    return splits.split_time(offsets, times, valid_from, test_from)


def _split_orders(offsets: Array, keys: Array, anonymous: Array | None) -> Split:
    baskets = splits.split_basket(offsets, keys)
    if anonymous is None or anonymous.mean() <= 0.5:
        return baskets
    if splits.tests_enough(baskets, min(len(anonymous), _ENOUGH_KNOWN_USERS)):
        return baskets
    completions = splits.holding_out_only(splits.split_last(offsets), offsets, anonymous)
    if len(completions.test) <= len(baskets.test):
        return baskets
    log.info(
        "Most orders have no user and hardly any user has three, so the targets are the last two "
        "items of anonymous orders. The metrics measure completing an order."
    )
    return completions


def _sparing_anonymous(split: Split, histories: Histories) -> Split:
    """Only known users are tested, unless they are both few and the minority."""
    if histories.anonymous is None:
        return split
    tested = splits.tested_users(split)
    known = np.count_nonzero(~histories.anonymous[tested])
    if known < min(len(tested) / 2, _ENOUGH_KNOWN_USERS):
        log.info(
            f"Only {known:,} known users can be tested, so anonymous histories are tested too."
        )
        return split
    return splits.holding_out_only(split, histories.offsets, ~histories.anonymous)


def _number(ids: Sequence[str]) -> tuple[Texts, Array]:
    distinct = sorted(set(ids))
    code_of = {text: code for code, text in enumerate(distinct)}
    return Texts.of(distinct), np.fromiter(map(code_of.__getitem__, ids), np.int32, len(ids))
