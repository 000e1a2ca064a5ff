"""The prepared log: flat arrays with offsets, and how they are stored."""

import hashlib
import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from seqrec_cli.data import storage
from seqrec_cli.data.ragged import offsets_of, ranges
from seqrec_cli.data.storage import Array, nest, unnest

MICROSECONDS_PER_DAY = 86_400_000_000

Repeats = Literal["allow", "exclude"]
SplitKind = Literal["last", "basket", "time", "given"]


@dataclass(frozen=True, eq=False)
class Texts:
    """Many strings as one UTF-8 buffer, so that a million ids open without being decoded."""

    utf8: Array  # uint8
    offsets: Array  # int64

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        encoded = [string.encode() for string in strings]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> str:
        return self.utf8[self.offsets[index] : self.offsets[index + 1]].tobytes().decode()

    def tolist(self) -> list[str]:
        buffer, offsets = self.utf8.tobytes(), self.offsets.tolist()
        return [buffer[offsets[i] : offsets[i + 1]].decode() for i in range(len(self))]

    def take(self, rows: Array) -> list[str]:
        return [each.decode() for each in map(self._byte_reader(), rows.tolist())]

    def find(self, text: str) -> int | None:
        """The index of `text`, in texts that are sorted by code point."""
        encoded = self._byte_reader()
        wanted = text.encode(errors="surrogatepass")  # UTF-8 sorts as its code points do.
        index = bisect_left(range(len(self)), wanted, key=encoded)
        return index if index < len(self) and encoded(index) == wanted else None

    def arrays(self) -> dict[str, Array]:
        return {"utf8": self.utf8, "offsets": self.offsets}

    def _byte_reader(self) -> Callable[[int], bytes]:
        """For reading several texts: memory views are faster to index than arrays."""
        utf8, offsets = self.utf8.data, self.offsets.data
        return lambda index: utf8[offsets[index] : offsets[index + 1]].tobytes()


@dataclass(frozen=True, eq=False)
class Field:
    """One attribute of items or users. Row r holds `codes[offsets[r]:offsets[r + 1]]`."""

    name: str
    values: Texts  # what each code stands for; sorted, unless the field is numeric
    offsets: Array  # int64
    codes: Array  # int32, distinct within a row
    # A numeric field's code is searchsorted(bin_edges, number, side="right").
    bin_edges: tuple[float, ...] | None = None


@dataclass(frozen=True, eq=False)
class Targets:
    """Held-out events. Each is scored from its user's events before `history_ends`."""

    users: Array  # int64
    history_ends: Array  # int64 positions in the log; no history is empty
    events: Array  # int64 positions in the log

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Array | slice) -> "Targets":
        return Targets(self.users[rows], self.history_ends[rows], self.events[rows])


@dataclass(frozen=True, eq=False)
class Split:
    kind: SplitKind
    train_ends: Array  # int64 per user: the events before this position train
    valid: Targets
    test: Targets
    # JSON facts for reports, such as the dates of the cuts and counts of skipped targets.
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_fixed_cuts(self) -> bool:
        """Whether dates or files set what trains, so that it stays when targets are removed."""
        return self.kind in ("time", "given")


@dataclass(frozen=True, eq=False)
class Dataset:
    """User u's events are positions `offsets[u]` to `offsets[u + 1]`, oldest first.

    Users and items are numbered in the sorted order of their ids, so that no number depends on
    where, or in which split, an id first appears.
    """

    name: str
    user_ids: Texts
    item_ids: Texts
    offsets: Array  # int64
    items: Array  # int32 per event
    split: Split
    repeats: Repeats
    times: Array | None = None  # int64 per event, microseconds since 1970 in UTC
    session_ages: Array | None = None  # int32 per event: earlier events in the same session
    kinds: Array | None = None  # int16 per event, indexing `kind_names`
    kind_names: tuple[str, ...] = ()
    # bool per user: a session or order with no user. It trains, and nobody can ask for its list.
    anonymous: Array | None = None
    # int32 per event, in a log of orders that has no times: equal within a basket, and ascending.
    baskets: Array | None = None
    item_names: Texts | None = None  # "" where an item has none
    item_fields: tuple[Field, ...] = ()
    user_fields: tuple[Field, ...] = ()
    # JSON facts about the source and what was dropped. No result depends on them.
    summary: Mapping[str, Any] = field(default_factory=dict)
    # JSON: how the log was read and its rows filtered, to read later files in the same way.
    reading: Mapping[str, Any] = field(default_factory=dict)

    @property
    def user_count(self) -> int:
        return len(self.user_ids)

    @property
    def item_count(self) -> int:
        return len(self.item_ids)

    @property
    def event_count(self) -> int:
        return len(self.items)

    @property
    def basket_keys(self) -> Array | None:
        """Per event: a number that ascends within a user, and is equal within a basket."""
        return self.baskets if self.times is None else self.times

    def training_events(self) -> Array:
        """The positions of the events that weights and statistics may learn from."""
        return ranges(self.offsets[:-1], self.split.train_ends)

    @cached_property
    def training_counts(self) -> Array:
        """How often each item occurs among the training events."""
        return np.bincount(self.items[self.training_events()], minlength=self.item_count)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal content, whatever the dataset's name and source."""
        facts, arrays = self._content()
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        for name, array in sorted(arrays.items()):
            digest.update(f"{name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def save(self, folder: Path) -> None:
        facts, arrays = self._content()
        facts |= {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "users": self.user_count,
            "items": self.item_count,
            "events": self.event_count,
            "summary": dict(self.summary),
            "reading": dict(self.reading),
        }
        storage.save(folder, facts, arrays)

    def _content(self) -> tuple[dict[str, Any], dict[str, Array]]:
        facts: dict[str, Any] = {
            "split": self.split.kind,
            "split_details": dict(self.split.details),
            "repeats": self.repeats,
            "kind_names": self.kind_names,
        }
        arrays = {"offsets": self.offsets, "items": self.items, "train_ends": self.split.train_ends}
        arrays |= nest("valid", vars(self.split.valid)) | nest("test", vars(self.split.test))
        for name in _OPTIONAL_ARRAYS:
            if (array := getattr(self, name)) is not None:
                arrays[name] = array
        for name in ("user_ids", "item_ids", "item_names"):
            if (texts := getattr(self, name)) is not None:
                arrays |= nest(name, texts.arrays())
        for side in ("item_fields", "user_fields"):
            fields: tuple[Field, ...] = getattr(self, side)
            facts[side] = [{"name": each.name, "bin_edges": each.bin_edges} for each in fields]
            for index, each in enumerate(fields):
                arrays |= nest(f"{side}.{index}", {"offsets": each.offsets, "codes": each.codes})
                arrays |= nest(f"{side}.{index}.values", each.values.arrays())
        return facts, arrays

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts, arrays = storage.load(folder)

        def fields(side: str) -> tuple[Field, ...]:
            return tuple(
                Field(
                    each["name"],
                    Texts(**unnest(f"{side}.{index}.values", arrays)),
                    arrays[f"{side}.{index}.offsets"],
                    arrays[f"{side}.{index}.codes"],
                    None if each["bin_edges"] is None else tuple(each["bin_edges"]),
                )
                for index, each in enumerate(facts[side])
            )

        try:
            item_names = unnest("item_names", arrays)
            dataset = cls(
                name=facts["name"],
                user_ids=Texts(**unnest("user_ids", arrays)),
                item_ids=Texts(**unnest("item_ids", arrays)),
                offsets=arrays["offsets"],
                items=arrays["items"],
                split=Split(
                    facts["split"],
                    arrays["train_ends"],
                    Targets(**unnest("valid", arrays)),
                    Targets(**unnest("test", arrays)),
                    facts["split_details"],
                ),
                repeats=facts["repeats"],
                times=arrays.get("times"),
                session_ages=arrays.get("session_ages"),
                kinds=arrays.get("kinds"),
                kind_names=tuple(facts["kind_names"]),
                anonymous=arrays.get("anonymous"),
                baskets=arrays.get("baskets"),
                item_names=Texts(**item_names) if item_names else None,
                item_fields=fields("item_fields"),
                user_fields=fields("user_fields"),
                summary=facts["summary"],
                reading=facts.get("reading", {}),
            )
            vars(dataset)["fingerprint"] = facts["fingerprint"]  # fills the cached property
        except (KeyError, TypeError) as error:
            raise storage.damaged(folder, f"{error} is missing") from error
        return dataset


_OPTIONAL_ARRAYS = ("times", "session_ages", "kinds", "anonymous", "baskets")
