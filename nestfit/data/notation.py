"""Numbers, dates and times that arrive as text, as they often do from a CSV file.

A notation is the name of one way to write them. It is chosen once, from the training values.
"""

import re

import numpy as np
import pandas as pd
import polars as pl

from nestfit.data.columns import Content, magnitudes

PLAIN, POINT, COMMA = "1234.5", "1,234.5", "1.234,5"
DIGITS = "digits"  # numbers that may be labels: text that is no number is missing, and no error
BOOLEAN = "true, false or 1234.5"
ISO, CLOCK = "ISO8601", "hh:mm:ss"

MARKERS = [
    *("", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "\\n", ".", "-", "--", "?"),
    *("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "inf", "-inf"),
]
SYMBOLS = "$€£¥₹%"
SPACERS = " '\u2019\u00a0\u202f"
MINUSES = "\u2212("
FEW_VALUES = 20  # text with no more values than this makes usable levels, whatever it means
MANY_VALUES = 100
MOST = 0.9
UNSURE_CENTURY = 2_208_988_800  # 2040, in seconds. Two-digit years are read as 1969 to 2068.


def _number_pattern(thousands: str, point: str) -> str:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{SPACERS}]\d{{3}})+|\d+)"
    body = rf"(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?"
    amount = rf"(?:[{SYMBOLS}]\s?)?-?{body}(?:\s?[{SYMBOLS}])?".replace(r"\d", "[0-9]")
    return rf"^(?:[+\-\u2212]?{amount}|\({amount}\))$"


_PATTERNS = {
    DIGITS: r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)$",
    PLAIN: r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$",
    POINT: _number_pattern(",", "."),
    COMMA: _number_pattern(".", ","),
    CLOCK: r"^(?:(-?\d+) days?,? \+?)?(\d{1,3}):(\d\d)(?::(\d\d(?:\.\d+)?))?\s?([aApP][mM])?$",
    ISO: r"^\d{4}-\d\d?-\d\d?(?:$|[T ]\d)",
}
_DATE_SHAPE = (
    r"^(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    r"|\d{1,2}[- /]?[A-Za-z]{3,9}[- /]?\d{2,4}"
    r"|(?:[A-Za-z]{3,9}, )?[A-Za-z]{3,9} \d{1,2},? \d{4})(?:$|,?[T ]\d)"
)
_AMOUNT_SHAPE = (  # as in "USD 1.50", "12.5-" and "70 kg", but not "A12.5" or "221B"
    r"^(?:[A-Z]{3} |[A-Z]{1,2}\$ ?)?[-+]?\d[\d,]*(?:[.,]\d+ ?\D{0,6}| [^\d ]{1,6})$"
)
_ANY_SHAPE = re.compile(
    "|".join([*_PATTERNS.values(), _DATE_SHAPE, _AMOUNT_SHAPE, "(?i:true|false)$"])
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
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def content_of(notation: str) -> Content:
    if notation in (PLAIN, POINT, COMMA, DIGITS, BOOLEAN):
        return "number"
    return "duration" if notation == CLOCK else "instant"


def is_marker(texts: pl.Series) -> pl.Series:
    """Where the text is a usual way to write a missing number."""
    return texts.str.strip_chars().str.to_lowercase().is_in(MARKERS).fill_null(True)


def _trimmed(texts: pl.Series) -> pl.Series:
    return texts.filter(~is_marker(texts)).str.strip_chars()


def parse(texts: pl.Series, notation: str) -> np.ndarray:
    """As `magnitudes`, with NaN also for text that is not in this notation."""
    texts = texts.str.strip_chars()
    if notation == BOOLEAN:
        return parse(texts.str.to_lowercase().replace({"true": "1", "false": "0"}), PLAIN)
    if notation in _PATTERNS:
        texts = texts.set(~texts.str.contains(_PATTERNS[notation]).fill_null(False), None)
    if notation == CLOCK:
        *counts, half = texts.str.extract_groups(_PATTERNS[CLOCK]).struct.unnest()
        days, hours, minutes, seconds = (magnitudes(count) for count in counts)
        afternoon = (half.str.to_lowercase() == "pm").fill_null(False).to_numpy()
        hours = np.where(half.is_null().to_numpy(), hours, hours % 12 + 12 * afternoon)
        return 86_400 * np.nan_to_num(days) + 3_600 * hours + 60 * minutes + np.nan_to_num(seconds)
    if content_of(notation) == "instant":
        return _parse_dates(texts.to_numpy(), notation)
    if notation in (POINT, COMMA):
        texts = texts.str.replace_many(replacements(notation))
    return magnitudes(texts.cast(pl.Float64, strict=False))


def replacements(notation: str) -> dict[str, str]:
    """The edits that make a number plain, in an order that also works one at a time."""
    thousands, point = ",." if notation == POINT else ".,"
    dropped = dict.fromkeys(SYMBOLS + SPACERS + ")" + thousands, "")
    return dropped | dict.fromkeys(MINUSES, "-") | {point: "."}


def _parse_dates(texts: np.ndarray, notation: str) -> np.ndarray:
    seconds = np.full(len(texts), np.nan)
    for time in ("",) if notation == ISO else _TIME_FORMATS:
        left = np.isnan(seconds) & pd.notna(texts)
        if left.any():
            instants = pd.to_datetime(
                texts[left], format=notation + time, utc=True, errors="coerce"
            )
            seconds[left] = magnitudes(pl.Series(instants.tz_localize(None).to_numpy("M8[us]")))
    return seconds


def parse_strictly(texts: pl.Series, notation: str, name: str) -> np.ndarray:
    numbers = parse(texts, notation)
    strays = _trimmed(texts.filter(np.isnan(numbers)))
    if notation == DIGITS:
        strays = strays.filter(strays.str.contains(r"^-?[0-9]+(?:,[0-9]{3})+$"))
    if len(strays):
        raise ValueError(
            f"Column {name!r} is read as {_WHAT[content_of(notation)]} written like "
            f"{notation}, but it has {strays[0]!r}. Correct that value or make it null. If "
            "the column holds labels, name it in categorical= when you fit."
        )
    if "%y" in notation and (numbers >= UNSURE_CENTURY).any():
        raise ValueError(
            f"Column {name!r} has dates such as {texts.filter(numbers >= UNSURE_CENTURY)[0]!r}, "
            "whose century is unclear. Parse it first, or write its years with four digits."
        )
    return numbers


_WHAT = {"number": "numbers", "instant": "dates", "duration": "times"}


def detect(texts: pl.Series, name: str, *, insist: bool = False) -> str | None:
    """The notation of these distinct values, or None if they are labels.

    Whole numbers alone are labels, since identifiers look the same. When there are many, the
    answer is DIGITS, and they may be read both ways. `insist` says that they are not labels.
    """
    probe = texts.head(1_000).to_list()  # a longer vocabulary is in no meaningful order
    probe = probe[:: len(probe) // 32 + 1]
    if not insist and not any(_ANY_SHAPE.match(text.strip()) for text in probe):
        return None
    values = _trimmed(texts).sort()  # so that a message shows the same example each time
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
    return DIGITS if many and _share(values, _PATTERNS[DIGITS]) >= MOST else None


def _looks_coded(texts: pl.Series, numbers: np.ndarray) -> bool:
    """Whether text such as "038.9", "+4930123" or both "3.1" and "3.10" was kept on purpose."""
    if _share(texts, _PATTERNS[DIGITS]) < 1:  # padding or a marker made the reader keep it
        return False
    marked = texts.str.contains(r"^0[0-9]").any() or _share(texts, r"^\+[0-9]+$") == 1
    return marked or len(np.unique(numbers)) < len(numbers)


def _share(values: pl.Series, pattern: str) -> float:
    return int(values.str.contains(pattern).sum()) / len(values)


def _candidates(values: pl.Series) -> list[str]:
    if _share(values, _PATTERNS[ISO]) == 1:
        return [ISO]
    if _share(values, _DATE_SHAPE) > 0.5:
        probe = values.gather_every(len(values) // 50 + 1)
        return [key for key in _DATE_FORMATS if np.isfinite(parse(probe, key)).any()] or [ISO]
    if _share(values, _PATTERNS[CLOCK]) > 0.5:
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
