"""Ids that stand for nobody, or for nothing."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from seqrec_cli.data.ids import twin
from seqrec_cli.data.readers.database import Database

NULL_SPELLINGS = (
    *(r"\N", "NULL", "null", "Null", "None", "undefined"),
    *("nan", "NaN", "<NA>", "#N/A", "(not set)"),
)
# Also in upper and title case. Each may also be somebody's id.
PLACEHOLDERS = (
    *("0", "0.0", "-1", "-1.0", "-", "--", "?", "00000000-0000-0000-0000-000000000000"),
    *("na", "n/a", "nan", "nil", "none", "null", "(none)", "not set", "missing", "unknown"),
    *("guest", "guest user", "anon", "anonymous", "(anonymous)", "visitor", "walk-in"),
)
_ZEROS = ("0", "0.0")
_FEWEST_ROWS_TO_DWARF = 10  # for a user 0 beside a user 1


def is_among(database: Database, sql: str, texts: Sequence[str]) -> str:
    """SQL for whether the text is one of these."""
    if not texts:
        return "false"
    # A pattern is matched in one pass over the text, however long the list.
    pattern = "|".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text) for text in texts)
    return f"regexp_full_match({sql}, {database.bind(pattern)})"


def without(database: Database, sql: str, texts: Sequence[str]) -> str:
    """SQL for the text, or NULL where it is one of these."""
    return f"if({is_among(database, sql, texts)}, NULL, {sql})"


@dataclass(frozen=True)
class MissingIds:
    nulls: Sequence[str] = NULL_SPELLINGS  # missing in any column of ids
    named: Sequence[str] = ()  # missing in a column of users, sessions or orders
    suspects: Sequence[str] = PLACEHOLDERS  # missing there if they dwarf the real ids
    # For a later file, which is too small to judge by: whether the dataset has this user.
    is_user: Callable[[str], bool] | None = None

    @classmethod
    def of(cls, reading: Mapping[str, Any], is_user: Callable[[str], bool] | None) -> Self:
        listed = reading.get("missing_ids")
        if listed is None:
            dropped = {text.lower() for text in reading.get("drop_users", ())}
            return cls(
                suspects=[each for each in PLACEHOLDERS if each not in dropped], is_user=is_user
            )
        if listed == ["none"]:
            return cls((), (), ())
        return cls(named=[*listed, *filter(None, map(twin, listed))], suspects=())

    def spellings(self) -> list[str]:
        """Every id that is missing, or may be."""
        cases = [each for text in self.suspects for each in (text, text.upper(), text.title())]
        return list(dict.fromkeys([*self.nulls, *self.named, *cases]))

    def groups_in(self, database: Database, column: str) -> list[int]:
        """The missing ones among the hashed sessions or orders in a column of `raw`."""
        texts = f"SELECT unnest({database.bind(self.spellings())}::VARCHAR[]) AS text"
        found = database.rows(
            f"SELECT text, {column}, count(*) FROM raw JOIN ({texts}) ON {column} = hash(text) "
            "GROUP BY ALL"
        )
        sizes = f"SELECT count(*) FROM raw GROUP BY {column} HAVING {column} IS NOT NULL"

        def is_real(text: str, rows: int) -> bool:
            """Numbering may start from 0, and then that group is of an ordinary size."""
            if text not in _ZEROS or text in self.named:
                return False
            large = f"{sizes} ORDER BY 1 DESC LIMIT 1 OFFSET 3"
            return rows < 20 or rows < 5 * sum(database.values(large))

        return [key for text, key, rows in found if not is_real(text, rows)]

    def found_in(
        self, database: Database, counts: str, role: str, has_groups: bool
    ) -> dict[str, int]:
        """The missing users or items in a table of `id` and `rows`, with their rows.

        With sessions or orders to go by, even a log's only user `0` is nobody.
        """
        sure = [*self.nulls, *([] if "item" in role else self.named)]
        is_listed = is_among(database, "id", sure if "item" in role else self.spellings())
        listed = dict(database.rows(f"SELECT id, rows FROM {counts} WHERE {is_listed} ORDER BY id"))
        if listed.keys() <= set(sure):
            return listed
        largest = f"SELECT id, rows FROM {counts} ORDER BY rows DESC LIMIT {len(listed) + 10}"
        real = [rows for text, rows in database.rows(largest) if text not in listed]
        counts_from_0 = bool(database.rows(f"FROM {counts} WHERE id IN ('1', '1.0')"))

        def is_missing(text: str, rows: int) -> bool:
            is_zero = text in _ZEROS
            if self.is_user is not None:
                return not self.is_user(text)
            if not real:
                return not is_zero or has_groups
            if is_zero and counts_from_0 and rows < _FEWEST_ROWS_TO_DWARF and not has_groups:
                return False
            # The third largest is the yardstick where the largest may be crawlers.
            factor = 3 if is_zero and counts_from_0 else 2
            return rows >= factor * real[0] or (len(real) >= 10 and rows >= 5 * real[2])

        return {text: n for text, n in listed.items() if text in sure or is_missing(text, n)}
