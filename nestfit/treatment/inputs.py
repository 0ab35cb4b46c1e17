"""What a fitted plan reads from batches of rows: numbers, and positions in lists of levels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from nestfit.data import notation as notations
from nestfit.data.columns import Column, Content, magnitudes, read_column, split
from nestfit.data.lazy import LazyTable
from nestfit.data.levels import ABSENT, UNKNOWN, Vocabulary, hash_table, keys_of
from nestfit.data.tables import Table
from nestfit.threads import single_threaded_blas

NEW, MISSING, RARE, FIRST_LEVEL = range(4)  # the positions of a Level
POOLED = {"number": "a number", "instant": "a date", "duration": "a time"}
DAY = 86_400
_WORDED = r"(?i)[0-9].*[a-z]|[a-z].*[0-9]"
FEW_COMBINATIONS = 2**16  # a list of them all is quicker to read than a hash table
PIECE_ROWS = 2**16
THREADED_ROWS = 50_000  # below this, threads mostly wait for the interpreter lock


class Batch:
    """Some rows of a table. `batch[input]` is that input's value in each row, computed once."""

    def __init__(self, table: Table, names: Sequence[str], start: int = 0) -> None:
        self.table, self.names = table, names
        self.rows = slice(start, start + table.shape[0])
        self.n, self.local = table.shape[0], slice(None)
        self.fit_index: np.ndarray | None = None
        self.values: dict[Any, Any] = {}
        self.columns: dict[str, Column] = {}  # a survey leaves here what it has already read
        self._raw = dict(zip(names, split(table), strict=True))

    def under(self, fit_index: np.ndarray | None) -> "Batch":
        """The same rows, for inputs whose value depends on each row's fit index."""
        batch = copy(self)
        batch.fit_index, batch.values = fit_index, dict(self.values)
        return batch

    def column(self, name: str) -> Column:
        return self.columns.get(name) or read_column(self._raw[name], name)

    def __getitem__(self, source: Any) -> np.ndarray:
        if source not in self.values:
            self.values[source] = source.array(self)
        return self.values[source]

    def pieces(self) -> Iterator["Batch"]:
        """Runs of rows that are short enough to be worked on in the processor's cache."""
        if self.n <= PIECE_ROWS:
            yield self
        else:
            yield from (_Piece(self, start) for start in range(0, self.n, PIECE_ROWS))


class _Piece(Batch):
    def __init__(self, whole: Batch, start: int) -> None:
        self.whole, self.n = whole, min(PIECE_ROWS, whole.n - start)
        self.local = slice(start, start + self.n)
        self.rows = slice(whole.rows.start + start, whole.rows.start + start + self.n)

    def __getitem__(self, source: Any) -> np.ndarray:
        return self.whole[source][self.local]


class Source:
    """A table's rows as batches: one for a table in memory, and many for a lazy one."""

    def __init__(self, table: Table | LazyTable, names: Sequence[str], n: int) -> None:
        self.table, self.names, self.n = table, names, n
        self.whole = None if isinstance(table, LazyTable) else Batch(table, names)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Batches that have at least these columns."""
        if self.whole:
            yield self.whole
        else:
            for start, table in self.table.batches(columns):
                yield Batch(table, columns, start)

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], costs: Sequence[int] = ()
    ) -> list[Any]:
        return in_threads(function, items, self.n if self.whole else 0, costs)


def in_threads(
    function: Callable[[Any], Any], items: Sequence[Any], rows: int, costs: Sequence[int] = ()
) -> list[Any]:
    """Work on columns side by side, the costliest first, on OMP_NUM_THREADS threads at most."""
    if rows < THREADED_ROWS or pa.cpu_count() == 1:
        return [function(item) for item in items]
    with single_threaded_blas(), ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        order = np.argsort(costs)[::-1].tolist() or range(len(items))
        futures = {j: pool.submit(function, items[j]) for j in order}
        try:
            return [futures[j].result() for j in range(len(items))]
        finally:
            pool.shutdown(cancel_futures=True)


def flat_index(row: np.ndarray, column: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return each (row, column)'s position in a flat table. Narrow integers are quickest."""
    index = row.astype(np.min_scalar_type(shape[0] * shape[1]))
    index *= shape[1]
    np.add(index, column, out=index, casting="unsafe")
    return index.astype(np.intp)


@singledispatch
def look_up(positions: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return `table[positions]`, in a form that an export can trace."""
    return table.take(positions.astype(np.intp, copy=False))


@dataclass(eq=False)
class Number:
    """A column as floats, with NaN for missing. Dates and durations are in seconds."""

    column: str
    content: Content = "number"
    notation: str | None = None  # how to read it when it is text
    zone: str | None = None
    unit: str | None = None  # a word beside each number in text
    # Text that is no such value is an error, or else is missing: with a warning, unless a Level
    # reads it.
    strays: Literal["error", "warning", "level"] = "error"
    symbols: str = notations.SYMBOLS  # those that may stand beside a number

    @property
    def is_local(self) -> bool:
        """Whether it has a zone in which a time without one would be misread."""
        return self.zone not in (None, "UTC")

    def array(self, batch: Batch) -> np.ndarray:
        column = batch.column(self.column)
        numbers = column.by_row(self.read(column), np.nan)
        if column.numbers is None or self.content != "number":
            return numbers
        return np.where(np.isnan(column.numbers), numbers, column.numbers)  # in no notation

    def read(self, column: Column) -> np.ndarray:
        """The number for each of `column.values`."""
        if column.content == "text":
            return self._read_text(column.values)
        numbers = magnitudes(column.values)
        # 0 is the same in any unit, and some libraries probe a model with a row of zeros.
        if column.content != self.content and np.nan_to_num(numbers).any():
            raise ValueError(
                f"Column {self.column!r} held {self.content}s at fit, but now has the "
                f"{column.content} {column.values.drop_nulls()[0]}. Convert it."
            )
        if column.content == "instant" and self.is_local and not column.zone:
            raise self._no_zone(column.values.drop_nulls()[0])
        return numbers

    def _no_zone(self, example: object) -> ValueError:
        return ValueError(
            f"Column {self.column!r} is in the time zone {self.zone}, but has {example} with no "
            "zone. Give it its time zone."
        )

    def _read_text(self, texts: pl.Series) -> np.ndarray:
        notation = self.notation or notations.USUAL[self.content]
        bare = notations.without_unit(texts, self.unit)
        numbers = notations.read(bare, notation, self.column)
        read = bare.filter(~np.isnan(numbers))
        if self.is_local and len(naive := notations.without_offset(read)):
            raise self._no_zone(repr(naive[0]))
        foreign = [symbol for symbol in notations.SYMBOLS if symbol not in self.symbols]
        others = read.filter(read.str.contains_any(foreign)) if foreign else read.clear()
        if foreign and self.strays == "warning":  # a number beside another word, as in "5 lb"
            unread = notations.strays(bare, numbers)
            others = others.append(unread.filter(notations.matches(unread, _WORDED)))
        if len(others):
            raise ValueError(
                f"Column {self.column!r} was in the unit {self.unit or self.symbols} at fit, but "
                f"now has {others[0][:80]!r}. Convert it to that unit."
            )
        if self.strays != "level" and len(strays := notations.strays(texts, numbers)):
            what = "dates" if self.content == "instant" else f"{self.content}s"
            found = f"Column {self.column!r} is read as {what}, but it has {strays[0][:80]!r}"
            if self.strays == "error":
                raise ValueError(
                    f"{found}. Correct that value or make it null. If the column holds labels, "
                    "name it in categorical= when you fit."
                )
            warnings.warn(f"{found}, which is taken as missing.", stacklevel=2)
        return numbers

    def pooled(self, column: Column) -> pl.Series:
        """Keys for `column.values`: one for all that are read, and its own for each stray."""
        texts = keys_of(column.values)
        texts = texts.clone().scatter(np.flatnonzero(notations.is_marker(texts).to_numpy()), None)
        return texts.scatter(np.flatnonzero(~np.isnan(self.read(column))), POOLED[self.content])


def _month_and_day(seconds: Any) -> tuple[Any, Any]:
    """Return the month and the day of the month, from seconds since 1970.

    It counts centuries, years and months that begin in March, which puts the leap day last.
    """
    days = np.floor(seconds / DAY) + 719_468
    for length in (146_097, 1_461):  # of four centuries, and of four years
        quarters = 4 * days + 3
        days = np.floor((quarters - length * np.floor(quarters / length)) / 4)
    month = np.floor((5 * days + 2) / 153)
    return np.where(month < 10, month + 3, month - 9), days + 1 - np.floor((153 * month + 2) / 5)


CALENDAR = {
    "days": lambda seconds: seconds / DAY,
    "month": lambda seconds: _month_and_day(seconds)[0],
    "day": lambda seconds: _month_and_day(seconds)[1],
    "weekday": lambda seconds: (seconds // DAY + 3) % 7 + 1,  # 1970 began on a Thursday
    "hour": lambda seconds: seconds % DAY / 3_600,
}


@dataclass(eq=False)
class Calendar:
    """One part of an instant, on the clocks of its column's zone. Days since 1970 are in UTC."""

    instant: Number
    part: str
    local: bool = True  # versions 1 and 2 of the JSON take every part in UTC

    def array(self, batch: Batch) -> np.ndarray:
        seconds = batch[self.instant]
        if self.local and self.instant.is_local and self.part != "days":
            changes, ahead = notations.clock_changes(self.instant.zone)
            if not len(changes):
                seconds = seconds + ahead[0]
            else:
                seconds = seconds + look_up(np.searchsorted(changes, seconds, "right"), ahead)
        return CALENDAR[self.part](seconds)


@dataclass(eq=False)
class Level:
    """A categorical column as positions: NEW, MISSING, RARE, or from FIRST_LEVEL on."""

    column: str
    vocabulary: Vocabulary
    kept: int  # the levels after these are pooled as RARE
    strays_of: Number | None = None  # if given, all that it reads is one level

    @property
    def size(self) -> int:
        return FIRST_LEVEL + self.kept

    def array(self, batch: Batch) -> np.ndarray:
        column = batch.column(self.column).factorized()
        if self.strays_of:
            column = replace(column, values=self.strays_of.pooled(column))
        found = self.vocabulary.find(column)
        positions = np.where(found < self.kept, FIRST_LEVEL + found, RARE)
        positions[found == UNKNOWN] = NEW
        positions[found == ABSENT] = MISSING
        return column.by_row(positions.astype(np.min_scalar_type(self.size)), MISSING)


@dataclass(eq=False)
class Bin:
    """A number's bin: 0 if it is missing, or else 1 plus the count of edges at or below it."""

    number: "Numeric"
    edges: np.ndarray

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def array(self, batch: Batch) -> np.ndarray:
        x = batch[self.number]
        positions = (~np.isnan(x)).astype(np.min_scalar_type(self.size))
        for edge in self.edges:  # for a few dozen edges this is faster than a binary search
            positions += x >= edge
        return positions


@dataclass(frozen=True)
class Distinct:
    """A number's sorted values, on which a curve is quick to evaluate, and each row's position."""

    number: "Numeric"

    def array(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        values, codes = np.unique(batch[self.number], return_inverse=True)
        return values, codes.astype(np.min_scalar_type(len(values)))


@dataclass(eq=False)
class Pair:
    """Two inputs' combination: 1 plus its position among those seen at fit, or NEW."""

    first: Level | Bin
    second: Level | Bin
    seen: np.ndarray  # first * second.size + second

    @property
    def size(self) -> int:
        return len(self.seen) + 1

    @cached_property
    def _find(self) -> Callable[[np.ndarray], np.ndarray]:
        """The position of each combination in `seen`, or -1."""
        find, count = hash_table(self.seen).get_indexer, self.first.size * self.second.size
        return find(np.arange(count)).take if count <= FEW_COMBINATIONS else find

    def __reduce__(self) -> tuple[Any, ...]:
        return Pair, (self.first, self.second, self.seen)

    def combinations(self, batch: Batch) -> np.ndarray:
        return batch[self.first].astype(np.int64) * self.second.size + batch[self.second]

    def array(self, batch: Batch) -> np.ndarray:
        found = self._find(self.combinations(batch))
        return (found + 1).astype(np.min_scalar_type(self.size))


@dataclass(eq=False)
class Ancestor:
    """The parent that a row's level had at fit. For any other level, the row's own parent."""

    child: "Level | Ancestor"
    parent: "Level | Ancestor"
    of: np.ndarray  # the parent's position for each of the child's, or NEW

    @property
    def size(self) -> int:
        return self.parent.size

    def array(self, batch: Batch) -> np.ndarray:
        known = look_up(batch[self.child], self.of)
        return np.where(known == NEW, batch[self.parent], known)


Numeric: TypeAlias = Number | Calendar
Key: TypeAlias = Level | Bin | Pair | Ancestor
