"""Deciding whether a column of text holds labels, or numbers or dates in some notation."""

import re

import numpy as np
import polars as pl

from nestfit.data.notation import (
    BOOLEAN,
    CLOCK,
    COMMA,
    DIGITS,
    ISO,
    PATTERNS,
    PLAIN,
    POINT,
    SYMBOLS,
    content_of,
    parse,
    parse_strictly,
    trimmed,
)

FEW_VALUES = 20  # text with no more values than this makes usable levels, whatever it means
MANY_VALUES = 100
MOST = 0.9
_DATE_SHAPE = (
    r"^(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    r"|\d{1,2}[- /]?[A-Za-z]{3,9}[- /]?\d{2,4}"
    r"|(?:[A-Za-z]{3,9}, )?[A-Za-z]{3,9} \d{1,2},? \d{4})(?:$|,?[T ]\d)"
)
_AMOUNT_SHAPE = (  # as in "USD 1.50", "12.5-" and "70 kg", but not "A12.5" or "221B"
    r"^(?:[A-Z]{3} |[A-Z]{1,2}\$ ?)?[-+]?\d[\d,]*(?:[.,]\d+ ?\D{0,6}| [^\d ]{1,6})$"
)
_ANY_SHAPE = re.compile(
    "|".join([*PATTERNS.values(), _DATE_SHAPE, _AMOUNT_SHAPE, "(?i:true|false)$"])
)
_DATE_FORMATS = [
    ISO,
    *(f"%Y{mark}%m{mark}%d" for mark in "/."),
    *(
        mark.join([*order, year])
        for mark in "/-."
        for order in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    *(f"%d{mark}%b{mark}{year}" for mark in ("-", " ", "/", "") for year in ("%Y", "%y")),
    *("%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%A, %B %d, %Y"),
]


def detect(texts: pl.Series, name: str, *, insist: bool = False) -> str | None:
    """The notation of these distinct values, or None if they are labels.

    Whole numbers alone are labels, since identifiers look the same. When there are many, the
    answer is DIGITS, and they may be read both ways. `insist` says that they are not labels.
    """
    probe = texts.head(1_000).to_list()  # a longer vocabulary is in no meaningful order
    probe = probe[:: len(probe) // 32 + 1]
    if not insist and not any(_ANY_SHAPE.match(text.strip()) for text in probe):
        return None
    values = trimmed(texts).sort()  # so that a message shows the same example each time
    if values.is_empty():
        return PLAIN if insist else None
    if values.str.to_lowercase().is_in(["true", "false"]).all():
        return BOOLEAN
    many = insist or len(values) > FEW_VALUES
    whole = values.str.contains(r"^-?[0-9]+$")
    if not insist and whole.all():
        coded = values.str.contains(r"^0[0-9]|[0-9]{16}").any()
        if not coded and not texts.str.contains(r"^-?[0-9]+$").all():
            return PLAIN  # only padding or a marker such as NA kept the reader from seeing numbers
    else:
        candidates = _candidates(values)
        readings = {notation: parse(values, notation) for notation in candidates}
        complete = {key: x for key, x in readings.items() if not np.isnan(x).any()}
        if PLAIN in complete and not insist and _looks_coded(texts, complete[PLAIN]):
            return DIGITS
        if complete:
            return _settle(complete, values, name, many)
        best = min(readings, key=lambda key: np.isnan(readings[key]).sum())
        read = ~np.isnan(readings[best])
        if insist or (many and read.mean() >= MOST and not whole.filter(read).all()):
            parse_strictly(values, best, name)
        if len(values) > MANY_VALUES and _share(values, _AMOUNT_SHAPE) >= MOST:
            raise ValueError(
                f"Column {name!r} looks like numbers with units or in mixed formats, such as "
                f"{values.filter(~read)[0]!r}. Parse it first, or name it in categorical=."
            )
        if many and _share(values, _DATE_SHAPE) >= MOST:
            raise ValueError(
                f"Column {name!r} looks like dates in mixed or unknown formats, such as "
                f"{values.filter(~read)[0]!r}. Parse it first, or name it in categorical=."
            )
    return DIGITS if many and _share(values, PATTERNS[DIGITS]) >= MOST else None


def _looks_coded(texts: pl.Series, numbers: np.ndarray) -> bool:
    """Whether text such as "038.9", "+4930123" or both "3.1" and "3.10" was kept on purpose."""
    if _share(texts, PATTERNS[DIGITS]) < 1:  # padding or a marker made the reader keep it
        return False
    marked = texts.str.contains(r"^0[0-9]").any() or _share(texts, r"^\+[0-9]+$") == 1
    return marked or len(np.unique(numbers)) < len(numbers)


def _share(values: pl.Series, pattern: str) -> float:
    return int(values.str.contains(pattern).sum()) / len(values)


def _candidates(values: pl.Series) -> list[str]:
    if _share(values, PATTERNS[ISO]) == 1:
        return [ISO]
    if _share(values, _DATE_SHAPE) > 0.5:
        probe = values.gather_every(len(values) // 50 + 1)
        return [key for key in _DATE_FORMATS if np.isfinite(parse(probe, key)).any()] or [ISO]
    if _share(values, PATTERNS[CLOCK]) > 0.5:
        return [CLOCK]
    return [PLAIN, POINT, COMMA]


def _settle(
    readings: dict[str, np.ndarray], values: pl.Series, name: str, many: bool
) -> str | None:
    """The one reading of the values, given the notations that can read them all."""
    if PLAIN in readings:
        return PLAIN
    symbols = values.str.extract(f"([{SYMBOLS}])").drop_nulls().unique().sort().to_list()
    if len(symbols) > 1:
        if not many:
            return None
        raise ValueError(
            f"Column {name!r} mixes the units {' and '.join(symbols)}. Convert it to numbers in "
            "one unit, or name it in categorical=."
        )
    (notation, first), *others = readings.items()
    if notation == POINT and symbols in (["$"], ["£"]):
        return POINT
    for other, second in others:
        if (first != second).any():
            if not many and content_of(notation) == "instant":
                return None
            raise ValueError(
                f"Column {name!r} has values such as {values.filter(first != second)[0]!r}, "
                f"which could be written like {notation} or like {other}. Parse it first (with "
                "the reader's decimal, thousands or date format option), or name it in "
                "categorical=."
            )
    return notation
