"""Finding a panel in a table: an identifier that recurs on different dates.

Random folds would teach a model each identifier's neighbouring outcomes, so a panel is validated
forward in its date. Only X is looked at. A column is an identifier if two rows with the same value
share a date far less often than chance would have it, or if its name says that it is a person's.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, combinations, islice, starmap
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr

from nestfit.data import tables
from nestfit.data.columns import Column, magnitudes, read_column
from nestfit.data.names import listed
from nestfit.data.tables import Table
from nestfit.data.vectors import DATE_LIKE, seconds_in

FEWEST_TIMES = 3
FEW_IDENTIFIERS = 10
LEAST_PAIRS = 1 / 8  # of rows with one identifier, for each row: as if a quarter came in twos
MOST_REPEATS = 0.2  # pairs with one identifier and one date, over those that chance gives
LEAST_FILL = 0.1  # of all combinations of identifier and date, if it is not plainly a key
EVEN_STEPS = 0.85  # the lower quartile of the steps between dates, over their median
MOST_UNDATED = 0.1
CHANCE = 1e-6
PAIRED_COLUMNS = 8  # that are tried two at a time, as a store and an item are

_PERSON = re.compile(
    r"id|(account|client|cust|customer|employee|member|participant|patient|person|player|student"
    r"|subject|subscriber|user)( ?(code|id|key|no|nr|number))?"
)
_KEY = re.compile(r"\b(code|id|key|no|nr)$")
_CALENDAR = re.compile(r"\b(age|day|hour|hr|minute|month|qtr|quarter|time|week|year|yr)s?\b")
_SETTLED = ContextVar("settled", default=False)


@dataclass(frozen=True)
class Panel:
    """The columns that make a table a panel.

    Attributes
    ----------
    identifier : tuple of str
        The column, or the columns, that say whose row it is.
    time : str
        The date in which folds run forward.
    """

    identifier: tuple[str, ...]
    time: str

    def __str__(self) -> str:
        return f"forward in {self.time!r}, as X is a panel of {listed(self.identifier)}"


@contextmanager
def no_panels(settled: bool = True) -> Iterator[None]:
    """Within this, no fit looks for a panel, since an enclosing call has settled on no time."""
    token = _SETTLED.set(settled)
    try:
        yield
    finally:
        _SETTLED.reset(token)


def probe_rows(rows: np.ndarray) -> np.ndarray:
    """Return enough of these positions, at random, to hold a thousand pairs of a panel's rows."""
    return tables.random_rows(rows, int(max(5_000, 50 * np.sqrt(len(rows)))))


def may_have_dates(X: Table) -> bool:
    """Whether a few of the table's cells show a date. Most tables cost no more than this."""
    if _SETTLED.get() or not (tables.is_frame(X) or X.dtype.kind in "OUM"):
        return False
    types = tables.column_types(X) or ["other"] * X.shape[1]
    if not (others := [j for j, kind in enumerate(types) if kind != "number"]):
        return False
    few = tables.take(X, slice(None, None, X.shape[0] // 8 + 1))
    return any(DATE_LIKE.search(str(cell)[:40]) for j in others for cell in tables.column(few, j))


def find_panel(probe: Table, n: int) -> Panel | None:
    """Return the panel that some random rows of a table of n rows show, if any."""
    found = plausible_panels(probe, n)
    if len(found) > 1:
        raise ValueError(
            f"X looks like a panel, in which {listed(found[0].identifier)} recurs on different "
            f"dates, but each of {listed(panel.time for panel in found)} could be its time. Say "
            f"which, as with time={found[0].time!r}, or pass time=False for random folds."
        )
    return found[0] if found else None


def plausible_panels(probe: Table, n: int) -> list[Panel]:
    """Return a panel for each of the dates that do best at telling an identifier's rows apart."""
    dates = {
        name: seconds
        for name, seconds in dates_in(probe).items()
        if np.isnan(seconds).mean() <= MOST_UNDATED
        and len(pd.factorize(seconds)[1]) >= FEWEST_TIMES
    }
    found = _keys_by_date(probe, dates, n) if dates else {}
    return [Panel(key, name) for name, key in found.items()]


def dates_in(probe: Table) -> dict[str, np.ndarray]:
    """Return the columns that hold dates, in seconds."""
    read = {column.name: seconds_in(column) for column in _columns(probe, numbers=False)}
    return {name: seconds for name, seconds in read.items() if seconds is not None}


def identifier_in(probe: Table, time: np.ndarray, n: int) -> tuple[str, ...]:
    """Return the columns that recur at different ones of these times, or none."""
    return _keys_by_date(probe, {"": (time - time.min()).astype(float)}, n).get("", ())


def identifier_codes(columns: Iterable[Any]) -> np.ndarray:
    """Return a code for each combination of the columns' values, and -1 where one is missing."""
    return reduce(_joint, (_codes(read_column(column, "")) for column in columns))


@dataclass(frozen=True)
class _Key:
    """One or more columns that may be an identifier."""

    names: tuple[str, ...]
    codes: np.ndarray
    rank: int  # 2 for text or a number that is called a key, 1 for whole numbers, 0 for others
    is_person: bool = False

    def __add__(self, other: "_Key") -> "_Key":
        codes = _joint(self.codes, other.codes)
        return _Key(self.names + other.names, codes, min(self.rank, other.rank))


def _keys_by_date(probe: Table, dates: dict[str, np.ndarray], n: int) -> dict[str, tuple[str, ...]]:
    """Return the dates that have the best evidence of a panel, each with its identifier."""
    singles = [key for column in _columns(probe) if (key := _as_key(column))]
    for candidates in (singles, _composites(singles)):
        keys, best = list(candidates), {}
        for name, times in dates.items():
            if found := list(_evidence(times, keys, n)):
                best[name] = max(found, key=lambda each: each[0])
        if best:
            top = max(evidence for evidence, _ in best.values())
            return {name: key.names for name, (evidence, key) in best.items() if evidence == top}
    return {}


def _columns(probe: Table, numbers: bool = True) -> Iterator[Column]:
    types = tables.column_types(probe)
    for j, name in enumerate(tables.column_names(probe)):
        if numbers or not types or types[j] != "number":
            with suppress(TypeError):  # lists and the like, which some learners take
                yield read_column(tables.column(probe, j), name)


def _as_key(column: Column) -> _Key | None:
    """Return the column as a key, unless it has one value, no repeats, or tells the time."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column.name)).lower()
    if column.content not in ("text", "number") or _CALENDAR.search(words):
        return None
    codes = _codes(column)
    if not 1 < (count := _count(codes)) < len(codes) or seconds_in(column) is not None:
        return None
    if column.content == "number" and np.nansum(magnitudes(column.values) % 1):
        return _Key((column.name,), codes, 0)
    is_person = count >= FEW_IDENTIFIERS and bool(_PERSON.fullmatch(words))
    named = is_person or column.content == "text" or _KEY.search(words)
    return _Key((column.name,), codes, 2 if named else 1, is_person)


def _composites(singles: list[_Key]) -> Iterator[_Key]:
    """Yield pairs of the likeliest columns, and then ever more of them together."""
    keys = sorted((key for key in singles if key.rank), key=lambda key: -key.rank)[:PAIRED_COLUMNS]
    yield from starmap(add, combinations(keys, 2))
    yield from islice(accumulate(keys), 2, None)


def _evidence(
    times: np.ndarray, keys: list[_Key], n: int
) -> Iterator[tuple[tuple[int, ...], _Key]]:
    """Yield each key that makes a panel with these times, after a tuple by which to rank it."""
    date, distinct = pd.factorize(times)
    if len(distinct) < 2:
        return
    size, undated = len(date), int(np.count_nonzero(date < 0))
    same_date = _pairs(date) / (size * (size - 1) / 2)
    per_row = size * size / n  # pairs in the probe, if the table has one for each row
    short, usual = np.quantile(np.diff(np.sort(distinct)), [0.25, 0.5])
    scheduled = short >= EVEN_STEPS * usual or size < n  # a probe may skip dates
    for key in keys:
        pairs = _pairs(key.codes)
        if pairs < LEAST_PAIRS * per_row or not (same_date or key.is_person):
            continue
        repeats, expected = _pairs(_joint(key.codes, date)), pairs * same_date
        apart = repeats <= MOST_REPEATS * expected and pdtr(repeats, expected) < CHANCE
        # Bride and groom keep apart too, on odd dates. So do places in a chart, in few of them.
        count = _count(key.codes)
        apart &= scheduled or count >= FEW_IDENTIFIERS
        apart &= (key.rank == 2 and len(key.names) == 1) or n >= LEAST_FILL * count * len(distinct)
        if apart or (key.is_person and repeats <= MOST_REPEATS * min(pairs, per_row / 2)):
            yield (int(apart), key.rank, -repeats if apart else 0, -undated), key


def _codes(column: Column) -> np.ndarray:
    """Return a code for each row's value, and -1 where it is missing."""
    column = column.factorized()
    missing = column.values.is_null().to_numpy()
    if column.content == "number":
        missing = np.isnan(magnitudes(column.values))
    return column.by_row(np.where(missing, -1, np.arange(len(missing))), -1)


def _count(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes[codes >= 0])))


def _joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a code for each combination of two codes, and -1 where either is."""
    codes = pd.factorize(first.astype(np.int64) * (second.max() + 1) + second)[0]
    return np.where((first < 0) | (second < 0), -1, codes)


def _pairs(codes: np.ndarray) -> int:
    """Count the pairs of rows that have the same code, other than -1."""
    counts = np.bincount(codes[codes >= 0])
    return int(counts @ (counts - 1)) // 2
