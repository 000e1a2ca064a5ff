"""Events since a dataset was prepared, merged into its users' histories."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress, pairwise

import numpy as np
import torch

from seqrec_cli.data.dataset import Dataset, Texts
from seqrec_cli.data.ragged import offsets_of, owners_of, ranges
from seqrec_cli.data.storage import Array
from seqrec_cli.data.updates import Events
from seqrec_cli.nn.histories import UNKNOWN_USER, Log
from seqrec_cli.serving.audience import Audience, Group
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.ids import IdLookup, some_of

log = logging.getLogger(__name__)

# An array per event: "owners" and "items"; and "times", "kinds" and "session_ages" where known.
Columns = dict[str, Array]


def merged(audience: Audience, events: Events, dataset: Dataset, catalogue: Catalogue) -> Audience:
    """The audience with these events, less those that it holds already."""
    earlier = [] if audience.updated is None else audience.updated.ids.tolist()
    ids = sorted({*events.users, *earlier, *audience.idle})
    owner_of = {user: owner for owner, user in enumerate(ids)}
    users = IdLookup(dataset.user_ids).numbers(ids)

    from_dataset = np.flatnonzero(users != UNKNOWN_USER)
    parts = []
    if audience.updated is not None:
        owners = np.array([owner_of[user] for user in earlier])
        from_dataset = np.setdiff1d(from_dataset, owners)
        parts.append(_events_of(audience.updated, np.arange(len(owners)), owners))
    old = _stacked([*parts, _events_of(audience.stored, users[from_dataset], from_dataset)])
    new = _coded(events, owner_of, dataset.kind_names, catalogue)
    if "times" in old and "times" not in new:
        log.warning("The events have no times, so their users are served without any.")

    is_held = (_held_by_time if "times" in old.keys() & new else _held_by_overlap)(old, new)
    new = _taken(new, ~is_held)
    held = f", and passed over {is_held.sum():,} that it holds already" if is_held.any() else ""
    log.info(f"Added {len(new['items']):,} events to the dataset's histories{held}.")

    # A user with nothing new is still served from the dataset's own events.
    is_updated = np.zeros(len(ids), bool)
    is_updated[new["owners"]] = True
    is_updated[[owner_of[user] for user in earlier]] = True
    idle = frozenset(ids[owner] for owner in np.flatnonzero(~is_updated & (users == UNKNOWN_USER)))
    if idle:
        log.info(f"New users with no known item get popular items: {some_of(sorted(idle))}.")
    if not len(new["items"]):
        return replace(audience, idle=idle)
    columns = _in_order(_taken(old, is_updated[old["owners"]]), new)
    offsets = offsets_of(np.bincount(columns.pop("owners"), minlength=len(ids))[is_updated])
    device = audience.stored.histories.log.items.device
    merged_log = Log(**{name: torch.as_tensor(a, device=device) for name, a in columns.items()})
    updated_ids = Texts.of(compress(ids, is_updated))
    group = Group.of(updated_ids, users[is_updated], offsets, merged_log)
    return replace(audience, updated=group, idle=idle)


def _events_of(group: Group, rows: Array, owners: Array) -> Columns:
    histories = group.histories
    starts, ends = (bounds.cpu().numpy()[rows] for bounds in (histories.starts, histories.ends))
    positions = torch.as_tensor(ranges(starts, ends), device=histories.ends.device)
    columns = {name: a.cpu().numpy() for name, a in histories.log.take(positions).columns.items()}
    return columns | {"owners": owners[owners_of(ends - starts)]}


def _coded(
    events: Events, owner_of: dict[str, int], kind_names: Sequence[str], catalogue: Catalogue
) -> Columns:
    """The events in the dataset's numbers. Unknown items and kinds are named and skipped."""
    columns: Columns = {
        "owners": np.array([owner_of[user] for user in events.users], np.int64),
        "items": catalogue.ids.numbers(events.items).astype(np.int32),
    }
    is_known = _known(columns["items"], events.items, "items", " --new-items adds items.")
    if events.times is not None:
        columns["times"] = events.times
    if events.kinds is not None and kind_names:
        code_of = {kind: code for code, kind in enumerate(kind_names)}
        columns["kinds"] = np.array([code_of.get(kind, -1) for kind in events.kinds], np.int16)
        is_known &= _known(columns["kinds"], events.kinds, "kinds")
    return _taken(columns, is_known)


def _known(codes: Array, texts: Sequence[str], what: str, remedy: str = "") -> Array:
    if len(rows := np.flatnonzero(codes < 0)):
        strangers = some_of(list(dict.fromkeys(texts[row] for row in rows.tolist())))
        log.warning(f"Skipped {len(rows):,} events of unknown {what}: {strangers}.{remedy}")
    return codes >= 0


def _held_by_time(old: Columns, new: Columns) -> Array:
    """Which new events have an old one's user, item, time and kind."""
    both, old_count = _stacked([old, new]), len(old["items"])
    keys = [both[name] for name in ("kinds", "items", "times", "owners") if name in both]
    order = np.lexsort(keys)
    # The sort is stable, so a run of equal events starts with an old one if it has any.
    run_starts = _run_starts(key[order] for key in keys)
    is_held = np.empty(len(order), bool)
    is_held[order] = order[run_starts] < old_count
    return is_held[old_count:]


def _held_by_overlap(old: Columns, new: Columns) -> Array:
    """With no times: per user, the most new events that repeat the end of the old ones."""
    old = _taken(old, np.argsort(old["owners"], kind="stable"))
    owners, firsts = np.unique(new["owners"], return_index=True)
    starts, ends = (np.searchsorted(old["owners"], owners, side) for side in ("left", "right"))
    # Views compare without copying, and stop at the first difference.
    old_items, new_items = old["items"].data, new["items"].data
    is_held = np.zeros(len(new_items), bool)
    spans = pairwise([*firsts.tolist(), len(new_items)])
    for start, end, (first, last) in zip(starts.tolist(), ends.tolist(), spans, strict=True):
        for length in range(min(end - start, last - first), 0, -1):
            if old_items[end - length : end] == new_items[first : first + length]:
                is_held[first : first + length] = True
                break
    return is_held


def _in_order(old: Columns, new: Columns) -> Columns:
    """By user and time, with old events first among equals. New events make one session."""
    both = _stacked([old, new])
    order = np.lexsort([both[name] for name in ("times", "owners") if name in both])
    both = _taken(both, order)
    if "session_ages" in old:
        sessions = np.pad(np.cumsum(old["session_ages"] == 0), (0, len(new["items"])))
        ages = np.arange(len(order)) - _run_starts([both["owners"], sessions[order]])
        both["session_ages"] = ages.astype(np.int32)
    return both


def _run_starts(keys: Iterable[Array]) -> Array:
    """Per row: the first row of its run of equal keys."""
    differs = np.any([np.diff(key, prepend=key[:1]) != 0 for key in keys], 0)
    return np.maximum.accumulate(np.arange(len(differs)) * differs)


def _stacked(parts: Sequence[Columns]) -> Columns:
    """One after another, in the columns that all have."""
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def _taken(columns: Columns, rows: Array) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
