"""Check against the whole log the columns that were taken by a name with several meanings."""

import logging

from seqrec_cli.data.readers.names import simplified
from seqrec_cli.data.readers.staging import Drop, Raw
from seqrec_cli.errors import InputError

log = logging.getLogger(__name__)

# These may as well be a basket's size or total, or a stage of the checkout.
_VAGUE_ORDINALS = ("basket", "order")
_VAGUE_POSITIONS = ("step", "seq", "seqno", "sequencenumber")
_MOST_REPEATED_POSITIONS = 0.1
_MOST_ODD_LABELS = 0.01


def check_label(raw: Raw) -> None:
    """With a third value, a label is a class or a count, and its 0 drops no row."""
    odd = f"""SELECT avg(label::INT) FROM raw
        WHERE item IS NOT NULL AND fault IS DISTINCT FROM {Drop.REPEATED_HEADER}"""
    if "label" in raw.columns and (raw.database.values(odd)[0] or 0) > _MOST_ODD_LABELS:
        log.info(f"{raw.columns['label']!r} holds more than 0 and 1, so it drops no rows.")
        raw.database.run(f"UPDATE raw SET fault = NULL WHERE fault = {Drop.NOT_CLICKED}")
        raw.pass_over(raw.columns["label"])


def check_ordinal(raw: Raw) -> None:
    """Drop a guessed ordinal that holds amounts or flags, and refuse one that is in doubt."""
    name = raw.columns.get("ordinal", "")
    if simplified(name) not in _VAGUE_ORDINALS:
        return
    rows = """SELECT "user", ordinal, lag(ordinal) OVER (PARTITION BY "user" ORDER BY rowid) AS last
        FROM raw WHERE "user" IS NOT NULL AND ordinal IS NOT NULL"""
    is_whole, largest, reorders, is_dense, is_global = raw.database.rows(
        f"""WITH rows AS ({rows}), per_user AS (
            SELECT count(DISTINCT ordinal) AS n, max(ordinal) - min(ordinal) + 1 AS span
            FROM rows GROUP BY "user"
        ) SELECT bool_and(ordinal = floor(ordinal)), max(ordinal), bool_or(ordinal < last),
            (SELECT sum(n) >= 0.9 * sum(span) FROM per_user),
            count(DISTINCT ordinal) = (SELECT sum(n) FROM per_user)
        FROM rows"""
    )[0]
    if reorders and (not is_whole or largest <= 1):
        log.info(f"{name!r} does not number orders, so it is not used.")
        raw.pass_over(name)
    elif reorders and not is_dense and not is_global:
        raise InputError(
            f"{name!r} may number each user's orders, but it has gaps and goes against file order. "
            f"If it does, pass --time-col {name} --time-format ordinal; if not, --time-col none."
        )


def position_group(raw: Raw) -> str | None:
    """The role, if any, within which positions count. A position that repeats is dropped."""
    name = raw.columns.get("position")
    if name is None:
        return None
    kind = simplified(name)
    roles = ("order", "session") if kind == "addtocartorder" else ("session", "order")
    group = next((role for role in roles if role in raw.columns), None)
    if kind in ("addtocartorder", "timeframe"):
        return group

    def repeated(*roles: str | None) -> float:
        key = ", ".join(f'"{role}"' for role in (*roles, "time", "ordinal") if role in raw.columns)
        share = raw.database.values(
            f"""SELECT 1 - count(DISTINCT hash({key})) / count(*) FROM raw
            WHERE position IS NOT NULL AND "user" IS NOT NULL HAVING count(*) > 0"""
        )
        return float(share[0]) if share else 0.0

    if not repeated("user", "position") and not raw.guest:
        return None  # it runs on through each user's sessions
    if kind in _VAGUE_POSITIONS and repeated("user", "position", group) > _MOST_REPEATED_POSITIONS:
        log.info(f"{name!r} repeats within a {group or 'history'}, so it does not order events.")
        raw.pass_over(name)
    return group
