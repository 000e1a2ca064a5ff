"""The strptime pattern of a date, from one example."""

import calendar
import re

_CLOCK = re.compile(
    r"\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>[.,]\d+)?)?(?P<half>\s*[ap]m)?"
    r"(?P<zone>\s*(?:z|utc|gmt)?)(?P<offset>[+-]\d\d(?::?\d\d)?)?(?![\d:])",
    re.IGNORECASE,
)
_WORDS = {
    name.lower(): directive
    for directive, names in {
        "%B": calendar.month_name[1:],
        "%b": calendar.month_abbr[1:],
        "%A": calendar.day_name[:],
        "%a": calendar.day_abbr[:],
    }.items()
    for name in names
}
_FILLERS = {"t", "at", "of", "st", "nd", "rd", "th", "年", "月", "日"}


def pattern_of(text: str) -> str | None:
    """The strptime pattern of a date. %1, %2 and %3 are parts whose order it cannot show."""
    if len(text) > 60 or "%" in text:
        return None
    clock = _CLOCK.search(text)
    tokens = re.findall(r"\d+|[^\W\d]+|.", _CLOCK.sub("\0", text, count=1))
    words = [token.lower() for token in tokens if token.isalpha()]
    if any(word not in _WORDS and word not in _FILLERS for word in words):
        return None  # a zone's name, for one, cannot be ignored
    numbers = [token for token in tokens if token.isdecimal()]
    has_month_name = any(_WORDS.get(word) in ("%b", "%B") for word in words)
    parts = _date_parts([len(number) for number in numbers], has_month_name, "-" in tokens)
    if parts is None or (parts == ["%Y%m%d"] and clock is None):
        return None
    pattern = "".join(
        parts.pop(0) if token.isdecimal() else _WORDS.get(token.lower(), token) for token in tokens
    )
    return pattern.replace("\0", _clock_pattern(clock)) if clock else pattern


def _date_parts(digits: list[int], has_month_name: bool, has_dashes: bool) -> list[str] | None:
    shape = "".join("n" if count <= 2 else str(count) for count in digits)
    if has_month_name:
        return {"n4": ["%d", "%Y"], "4n": ["%Y", "%d"], "nn": ["%d", "%y"]}.get(shape)
    if shape == "nnn" and digits[2] == 2:
        return ["%1", "%2", "%3" if has_dashes else "%y"]
    return {"4nn": ["%Y", "%m", "%d"], "nn4": ["%1", "%2", "%Y"], "8": ["%Y%m%d"]}.get(shape)


def _clock_pattern(clock: re.Match[str]) -> str:
    pattern = "%I:%M" if clock["half"] else "%H:%M"
    if clock["seconds"]:
        pattern += ":%S"
    if fraction := clock["fraction"]:
        pattern += fraction[0] + ("%n" if len(fraction) > 7 else "%f")
    if clock["half"]:
        pattern += clock["half"][:-2] + "%p"
    return pattern + clock["zone"] + ("%z" if clock["offset"] else "")
