"""The usual names of columns. Each role lists its names in tiers, the surest first."""

import re
from collections.abc import Iterable

from seqrec_cli.data.readers.table import Column, SourceTable
from seqrec_cli.errors import InputError


def _each(stems: str, endings: str) -> str:
    return " ".join(stem + ending for stem in stems.split() for ending in endings.split())


_PEOPLE = "customer cust client visitor member reviewer account buyer shopper subscriber player"
_THINGS = (
    "product prod article movie film book song track video business content listing place "
    "venue poi game recipe course"
)
_SESSIONS = "sessionid session usersession sessionkey visitid"
_TIERS = {
    "user": [
        "customeruniqueid",  # Olist's customer_id is new with every order
        "userid",
        "uid usr customeruserid " + _each(f"user {_PEOPLE}", "id no number code key idx"),
        f"user userpseudoid distinctid {_PEOPLE}",
        "username email customeremail customername",
        _SESSIONS,
        "anonymousid cookieid fullvisitorid",
    ],
    "item": [
        "itemid",
        "parentasin",
        "iid asin sku skuid stockcode isbn lineitemsku "
        + _each(f"item {_THINGS}", "id no number code key idx sku"),
        f"item {_THINGS}",
        "locationid variantid aid",
    ],
    "time": [
        "timestamp",
        "unixreviewtime",
        "unixtime epoch ts datetime timestampms timestamputc tdat "
        + _each(
            "event invoice order purchase transaction click view checkin interaction review",
            "time timestamp datetime date",
        )
        + " "
        + _each("created ordered purchased occurred viewed clicked watched played rated", "at"),
        "date time",
        "when t",
    ],
    "rating": ["rating", "overall stars score"],
    "session": [_SESSIONS],
    "kind": [
        "eventtype",
        "event eventname eventkind kind action actiontype interaction interactiontype "
        "behavior behaviour behaviortype behaviourtype activitytype feedbacktype",
    ],
    "order": [
        _each("order invoice basket transaction receipt", "id") + " invoiceno invoicenumber invoice"
        " receiptno receiptnumber transactionno ecommercetransactionid",
        "ordernumber orderno ordernum",
    ],
    # An ordinal numbers a user's orders. A position numbers the events of a session or order.
    "ordinal": ["ordernumber orderno ordernum orderindex basketnumber basketno", "basket order"],
    "position": [
        "timeframe addtocartorder hitnumber eventindex eventnumber step seq seqno sequencenumber"
    ],
    "quantity": [
        "quantity qty units quantityordered qtyordered "
        + _each("item lineitem product order", "quantity qty")
    ],
    "label": ["label", "clicked click isclick isclicked"],
    "history": ["itemidlist itemidseq itemseq"],
    "item name": [
        _each(f"item {_THINGS} lineitem", "name title"),
        "itemdescription productdescription",
        "title",
        "description",
    ],
    "name": [
        _each(f"item {_THINGS}", "name title"),
        "name",
        "title",
        "description itemdescription productdescription",
    ],
}
ROLES = {role: [set(tier.split()) for tier in tiers] for role, tiers in _TIERS.items()}


def bare(name: str) -> str:
    """A column's name without RecBole's type."""
    return re.sub(r":(token|float)(_seq)?$", "", name.strip())


def simplified(name: str) -> str:
    """`User ID`, `user_id:token` and `userId` are all `userid`, less a unit in brackets."""
    return re.sub(r"\(.*\)$|[\W_]", "", bare(name).casefold())


def usual_names(roles: Iterable[str]) -> set[str]:
    return {name for role in roles for tier in ROLES[role] for name in tier}


def recognised(columns: Iterable[Column], role: str) -> list[Column]:
    """The columns in the surest tier of the role's names that has any."""
    names = [(simplified(column.alias or column.name), column) for column in columns]
    for tier in ROLES[role]:
        if found := [column for name, column in names if name in tier]:
            return found
    return []


def named(table: SourceTable, name: str) -> list[Column]:
    """The columns that a name, or else a position counted from 1, may mean."""
    exact = [column for column in table.columns if column.name == name]
    near = [column for column in table.columns if simplified(column.name) == simplified(name)]
    near = near or [column for column in table.columns if name and column.alias == name]
    if exact or near or not name.isdecimal():
        return exact or near
    return [column for place, column in enumerate(table.columns, 1) if place == int(name)]


def required(table: SourceTable, name: str, flag: str) -> Column:
    found = named(table, name)
    if len(found) != 1:
        fault = "more than one column" if found else "no column"
        raise InputError(
            f"{table.label} has {fault} {name!r}. Its columns are {table.listing()}. "
            f"Give {flag} one of these names, or a position counted from 1."
        )
    return found[0]
