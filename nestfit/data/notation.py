"""Numbers, dates and times that arrive as text, as they often do from a CSV file.

A notation is the name of one way to write them. It is chosen once, from the training values.
"""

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
UNSURE_CENTURY = 2_208_988_800  # 2040, in seconds. Two-digit years are read as 1969 to 2068.


def _number_pattern(thousands: str, point: str) -> str:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{SPACERS}]\d{{3}})+|\d+)"
    body = rf"(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?"
    amount = rf"(?:[{SYMBOLS}]\s?)?-?{body}(?:\s?[{SYMBOLS}])?".replace(r"\d", "[0-9]")
    return rf"^(?:[+\-\u2212]?{amount}|\({amount}\))$"


_DECIMAL = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
PATTERNS = {
    DIGITS: rf"^{_DECIMAL}$",
    PLAIN: rf"^{_DECIMAL}(?:[eE][+-]?[0-9]+)?$",
    POINT: _number_pattern(",", "."),
    COMMA: _number_pattern(".", ","),
    CLOCK: r"^(?:(-?\d+) days?,? \+?)?(\d{1,3}):(\d\d)(?::(\d\d(?:\.\d+)?))?\s?([aApP][mM])?$",
    ISO: r"^\d{4}-\d\d?-\d\d?(?:$|[T ]\d)",
}
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def content_of(notation: str) -> Content:
    if notation in (PLAIN, POINT, COMMA, DIGITS, BOOLEAN):
        return "number"
    return "duration" if notation == CLOCK else "instant"


def is_marker(texts: pl.Series) -> pl.Series:
    """Where the text is a usual way to write a missing number."""
    return texts.str.strip_chars().str.to_lowercase().is_in(MARKERS).fill_null(True)


def trimmed(texts: pl.Series) -> pl.Series:
    return texts.filter(~is_marker(texts)).str.strip_chars()


def parse(texts: pl.Series, notation: str) -> np.ndarray:
    """As `magnitudes`, with NaN also for text that is not in this notation."""
    texts = texts.str.strip_chars()
    if notation == BOOLEAN:
        return parse(texts.str.to_lowercase().replace({"true": "1", "false": "0"}), PLAIN)
    if notation in PATTERNS:
        texts = texts.set(~texts.str.contains(PATTERNS[notation]).fill_null(False), None)
    if notation == CLOCK:
        *counts, half = texts.str.extract_groups(PATTERNS[CLOCK]).struct.unnest()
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
    strays = trimmed(texts.filter(np.isnan(numbers)))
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
