"""Settle whose event each row of `raw` is, and of which item."""

import logging
from collections.abc import Sequence

from seqrec_cli.data.readers.missing import MissingIds, without
from seqrec_cli.data.readers.staging import GROUP_ROLES, Raw

log = logging.getLogger(__name__)

# The share of rows in which the usual column of ids may be blank, before a fuller one is used.
_MOST_BLANK = {"user": 0.5, "item": 0.2}
_WHOLE_NUMBER = r"(0|-?[1-9]\d*)"


def settle_ids(raw: Raw, missing: MissingIds, prefixed: Sequence[str] | None) -> list[str]:
    """Returns the later columns of `--user-col A,B` whose ids got their name as a prefix."""
    _blank_missing_ids(raw, missing)
    for role in ("user", "item"):
        _take_fuller_column(raw, role)
    prefixed = _take_first_filled(raw, prefixed)
    for role in ("user", "item"):
        _merge_float_spellings(raw, role)
    _group_anonymous_rows(raw)
    raw.columns.pop("other user", None)
    raw.columns.pop("other item", None)
    return prefixed


def _blank_missing_ids(raw: Raw, missing: MissingIds) -> None:
    values = {}
    groups = raw.columns.keys() & set(GROUP_ROLES)
    for role in groups:
        if keys := missing.groups_in(raw.database, f'"{role}"'):
            values[role] = f'if(list_contains({keys}::UBIGINT[], "{role}"), NULL, "{role}")'
    for role in [role for role in raw.columns if "user" in role or role.endswith("item")]:
        if found := missing.found_in(raw.database, raw.counts(role), role, bool(groups)):
            values[role] = without(raw.database, f'"{role}"', list(found))
        if role not in ("user", "item"):
            raw.forget_counts(role)
        guessed = [text for text in found if text not in (*missing.nulls, *missing.named)]
        if guessed and role.startswith("user"):
            shown = ", ".join(f"{text!r} ({found[text]:,} rows)" for text in guessed)
            log.info(
                f"In {raw.columns[role]}, {shown} is taken to mean no user. --missing-ids names "
                "such ids, or none."
            )
    raw.replace(values)


def _take_fuller_column(raw: Raw, role: str) -> None:
    other = f"other {role}"
    if other not in raw.columns:
        return
    first, second = raw.database.rows(f'SELECT count("{role}"), count("{other}") FROM raw')[0]
    if second - first <= _MOST_BLANK[role] * second:
        return
    # Counted again in ids, so that one crawler does not decide. A column with far fewer ids, such
    # as the shop's own account, names something else.
    ids, others, lacking = raw.database.rows(
        f"""SELECT count(DISTINCT "{role}"), count(DISTINCT "{other}"),
        count(DISTINCT "{other}") FILTER ("{role}" IS NULL) FROM raw"""
    )[0]
    if lacking > _MOST_BLANK[role] * others and ids <= 2 * others:
        log.info(
            f"{raw.columns[role]} is filled in {first:,} rows and {raw.columns[other]} in "
            f"{second:,}, so {role}s go by {raw.columns[other]}. --{role}-col chooses."
        )
        raw.replace({role: f'"{other}"'})
        raw.columns[role] = raw.columns.pop(other)


def _take_first_filled(raw: Raw, prefixed: Sequence[str] | None) -> list[str]:
    values, clashing = ['"user"'], []
    for role in [role for role in raw.columns if role.startswith("user ")]:
        name, first = raw.columns.pop(role), f"coalesce({', '.join(values)})"
        # Customer 12 and session 12 are different people, while one address is one person.
        clash = f"""FROM raw WHERE {first} IS NULL AND try_cast("{role}" AS DOUBLE) IS NOT NULL
            AND "{role}" IN (SELECT {first} FROM raw WHERE {first} IS DISTINCT FROM "{role}")"""
        if raw.database.rows(f"{clash} LIMIT 1") if prefixed is None else name in prefixed:
            log.info(f"{name} shares numbers with another column, so its users are '{name}:ID'.")
            clashing.append(name)
        prefix = raw.database.bind(f"{name}:" if name in clashing else "")
        values.append(f'{prefix} || "{role}"')
        raw.columns["user"] += f",{name}"
    if len(values) > 1:
        raw.replace({"user": f"coalesce({', '.join(values)})"})
    return clashing


def _merge_float_spellings(raw: Raw, role: str) -> None:
    """`7` and `7.0` are one id if files differ in their spelling, and no file has both."""
    if len(raw.file_ends) < 2:
        return
    database, counts = raw.database, raw.counts(role)
    is_float = rf"regexp_full_match({{}}, '{_WHOLE_NUMBER}\.0')"
    floats = f"SELECT id[:-3] FROM {counts} WHERE {is_float.format('id')}"
    if not database.rows(f"{floats} INTERSECT SELECT id FROM {counts} LIMIT 1"):
        return
    column = f'"{role}"'
    whole = f"if({is_float.format(column)}, {column}[:-3], {column})"
    ends = f"(SELECT unnest({raw.file_ends}) AS file_end)"
    in_one_file = f"""SELECT 1 FROM (SELECT rowid AS row, {column} FROM raw)
        ASOF JOIN {ends} ON row < file_end
        GROUP BY file_end, {whole} HAVING min({column}) != max({column}) LIMIT 1"""
    if not database.rows(in_one_file):
        log.info(f"Some files write {role}s as 7.0 and others as 7. All are read as 7.")
        raw.replace({role: whole})


def _group_anonymous_rows(raw: Raw) -> None:
    """Give a row with no user the one user of its order or session, or else an anonymous one."""
    database = raw.database
    roles = [role for role in (*GROUP_ROLES, "other user") if role in raw.columns]
    if not roles or not database.rows('FROM raw WHERE "user" IS NULL AND item IS NOT NULL LIMIT 1'):
        return
    keys = []
    for role in roles:
        table = database.new_name()
        database.run(
            f"""CREATE TABLE {table} AS SELECT "{role}" AS key, count(*) AS rows,
            if(min("user") = max("user"), min("user"), NULL) AS owner
            FROM raw WHERE "user" IS NOT NULL AND key IS NOT NULL GROUP BY key"""
        )
        # A counter, such as each user's order number, is shared by strangers.
        shared = f"SELECT 2 * sum(rows) FILTER (owner IS NULL) > sum(rows) FROM {table}"
        if database.values(shared)[0]:
            continue
        keys.append(f"""if("{role}" IS NULL, NULL, hash("{role}", '{role}'))""")
        database.run(
            f"""CREATE OR REPLACE TABLE {table} AS FROM {table} WHERE owner IS NOT NULL
            AND key IN (SELECT "{role}" FROM raw WHERE "user" IS NULL)"""
        )
        # A device may be shared, over months.
        if role != "other user" and database.rows(f"FROM {table} LIMIT 1"):
            raw.joins += f' LEFT JOIN {table} ON {table}.key = "{role}"'
            raw.owners.insert(0, f"{table}.owner")  # the order's comes before the session's
    raw.guest = f"coalesce({', '.join(keys)})" if keys else None
