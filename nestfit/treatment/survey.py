"""What each column is, and what it holds. Nothing here looks at y."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow.compute as pc

from nestfit.data import notation as notations
from nestfit.data.columns import Column, Content
from nestfit.data.detection import Reading, detect
from nestfit.data.floats import add_at
from nestfit.data.levels import Matching, Vocabulary, keys_of, normalized
from nestfit.data.sample import Sample
from nestfit.data.tables import random_rows
from nestfit.treatment.inputs import (
    CALENDAR,
    FIRST_LEVEL,
    MISSING,
    NEW,
    RARE,
    Batch,
    Calendar,
    Level,
    Number,
    Numeric,
    Source,
)
from nestfit.treatment.prose import Bag, Fingerprint, Terms, documents

MAX_LAZY_LEVELS = 5_000_000
FEW_NUMBERS = 32
MAX_TERMS, MAX_TERM_WEIGHTS = 40_000, 400_000  # the second is of terms x classes


@dataclass(eq=False)
class Factor:
    """A column that is read as levels."""

    column: str
    input: Level
    weight: np.ndarray  # at each of the input's positions
    rows: np.ndarray  # likewise
    order: Level | None = None  # all the categories in their order, if the dtype declares one

    @property
    def name(self) -> str:
        return self.column

    @cached_property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.weight))


@dataclass(eq=False)
class Quantity:
    """A column, or a part of a date, that is read as numbers."""

    column: str
    name: str
    input: Numeric
    mean: float
    low: float
    high: float
    has_missing: bool
    sample: np.ndarray  # its values in the rows that were picked for quantiles

    @cached_property
    def rising(self) -> np.ndarray:
        """The positions in the sample of its known values, from the least to the greatest."""
        order = np.argsort(self.sample)[: np.count_nonzero(~np.isnan(self.sample))]
        return order.astype(np.min_scalar_type(len(self.sample)))

    @cached_property
    def levels(self) -> np.ndarray | None:
        """The values in the sample, if they are few."""
        for part in (self.sample[:200], self.sample):
            values = np.unique(part[~np.isnan(part)])
            if len(values) > FEW_NUMBERS:
                return None
        return values


@dataclass(eq=False)
class Prose:
    """A column that is read as words. It is learned from all rows, or from some of a lazy table."""

    column: str
    input: Fingerprint
    terms: Terms
    rows: np.ndarray  # those that it is learned from
    texts: Column  # in those rows
    bag: Bag  # likewise


Variable = Factor | Quantity | Prose


class Tally(NamedTuple):
    """A column's distinct keys, of which null is missing, and the rows and the weight of each."""

    keys: pl.Series
    rows: np.ndarray
    weight: np.ndarray

    def texts(self) -> tuple[pl.Series, np.ndarray]:
        """The keys that some row has, and their rows."""
        present = (self.rows > 0) & self.keys.is_not_null().to_numpy()
        return self.keys.filter(present), self.rows[present]


class Survey:
    """Reads each column as Variables, without y. Rows without weight are ignored."""

    def __init__(self, source: Source, sample: Sample, sample_size: int, rare_count: int) -> None:
        weight, self.readings = sample.weight, sample.readings
        self.source, self.weight, self.rare_count = source, weight, rare_count
        self.targets = sample.y.targets if sample.y else 1
        self.picked = random_rows(sample.weighted_rows, sample_size)

    def load(self, name: str) -> int:
        """Read a column that is in memory, and return its number of distinct texts, or 0."""
        if self.source.whole:
            with suppress(TypeError, ValueError):  # which `variables` raises in its turn
                column = self._first(name)
                return 0 if column.codes is None else len(column.values)
        return 0

    def variables(self, name: str, role: str | None, prose: bool = False) -> list[Variable]:
        """Read one column. `role` is the parameter that names it, such as "text", if one does.

        `prose` says whether to look for prose, which is otherwise read as levels.
        """
        first = self._first(name)
        if role == "monotone":
            role = "numeric" if first.order is None else "categorical"
        declared = role == "categorical" or (first.declared and role is None)
        found: list[Variable]
        if role == "text":
            found = [self._prose(name)]
        elif first.content == "text" or (not declared and self._was_text(first)):
            prose &= role is None and first.order is None
            found = self._text(name, "categorical" if declared else role, prose)
        elif declared or first.content == "nothing":
            found = [self._factor(name, self._tally(name), first.content)]
        else:
            notation = notations.BOOLEAN if first.values.dtype == pl.Boolean else None
            number = Number(name, first.content, notation, first.zone)
            found = [
                *self._quantities(replace(number, strays="warning") if first.untyped else number)
            ]
            if not found or (first.has_huge_integers and role is None):
                found.insert(0, self._factor(name, self._tally(name), first.content))
        if first.order is not None and isinstance(factor := found[0], Factor):
            factor.order = _in_order(name, first.order, factor.input.vocabulary.matching)
        if whole := self.source.whole:
            for variable in found:
                whole[variable.input]
            del whole.columns[name]
        return found

    def _first(self, name: str) -> Column:
        """The first batch of the column that has any values."""
        for batch in self.source.batches([name]):
            column = batch.columns[name] = batch.column(name)
            if column.content != "nothing":
                break
        return column

    def _was_text(self, column: Column) -> bool:
        """Whether these numbers are some rows of a column of objects that also has text."""
        if not (column.untyped and self.readings):
            return False
        texts = keys_of(column.counted(self.weight)[0].head(100)).drop_nulls()
        return self.readings.of(column.name, texts, None) is not None

    def _text(self, name: str, role: str | None, prose: bool) -> list[Variable]:
        tally = self._tally(name)
        reading = self._reading(name, tally, role)
        if prose and reading.prose == "only":
            return [self._prose(name)]
        if reading.notation is None:
            factor = self._factor(name, tally, "text", reading.matching)
            return [factor, self._prose(name)] if prose and reading.prose == "too" else [factor]
        content = notations.content_of(reading.notation)
        number = Number(name, content, reading.notation, reading.zone, reading.unit)
        number.symbols = reading.symbols
        number.strays = "warning" if reading.levels == "none" else "level"
        quantities = self._quantities(number)
        if quantities and reading.levels == "none":
            return [*quantities]
        strays_of = number if reading.levels == "strays" else None
        return [self._factor(name, tally, "text", reading.matching, strays_of), *quantities]

    def _reading(self, name: str, tally: Tally, role: str | None) -> Reading:
        """Detect how to read this text. For some rows of a table, use the whole table's reading."""
        texts, rows = tally.texts()
        if self.readings and (whole := self.readings.of(name, texts, role)):
            return whole
        return detect(texts, rows, name, role)

    def _tally(self, name: str) -> Tally:
        """Count the column's keys. In memory, they are null and then those of its values."""
        tally = None
        for batch in self.source.batches([name]):
            column = batch.columns[name] = batch.column(name).factorized()
            own = self._count(column, batch)
            tally = own if tally is None else _merged(tally, own)
            if not self.source.whole and len(tally.keys) > MAX_LAZY_LEVELS:
                raise ValueError(
                    f"Column {name!r} has over {MAX_LAZY_LEVELS:,} distinct values, the limit for "
                    "a LazyFrame. Drop it, cast it to numbers, or name it in passthrough=."
                )
        assert tally is not None
        return tally

    def _count(self, column: Column, batch: Batch) -> Tally:
        assert column.codes is not None
        sums = np.zeros((2, len(column.values) + 1))  # the code -1, of a null, counts in the last
        given = None if self.weight is None else self.weight[batch.rows]
        add_at(sums[0], column.codes, None if given is None else given > 0)
        if given is not None:
            add_at(sums[1], column.codes, given)
        rows, weight = np.roll(sums, 1, axis=1)
        keys = pl.Series([None], dtype=pl.String).append(keys_of(column.values))
        return Tally(keys, rows, rows if self.weight is None else weight)

    def _factor(
        self,
        name: str,
        tally: Tally,
        content: Content,
        matching: Matching = "caseless",
        strays_of: Number | None = None,
    ) -> Factor:
        keys = strays_of.pooled(Column(name, tally.keys)) if strays_of else tally.keys
        spellings, rows, group = _levels(keys, tally.rows, matching)
        kept = np.flatnonzero(rows[1:] > self.rare_count) + 1
        pooled = np.flatnonzero((rows[1:] > 0) & (rows[1:] <= self.rare_count)) + 1
        levels = spellings.gather(np.concatenate([kept, pooled]))
        vocabulary = Vocabulary(levels, content if len(levels) else "nothing", matching, keys)
        level = Level(name, vocabulary, len(kept), strays_of)
        position = np.full(len(rows), NEW, np.min_scalar_type(level.size))
        position[0], position[pooled] = MISSING, RARE
        position[kept] = np.arange(FIRST_LEVEL, level.size)
        position = position[group]
        if whole := self.source.whole:  # this saves looking each level up again
            whole.values[level] = whole.columns[name].by_row(position[1:], MISSING)
        sums = [np.bincount(position, own, level.size) for own in (tally.weight, tally.rows)]
        return Factor(name, level, sums[0], sums[1])

    def _prose(self, name: str) -> Prose:
        most = min(MAX_TERMS, MAX_TERM_WEIGHTS // self.targets)
        if whole := self.source.whole:
            rows = np.arange(whole.n) if self.weight is None else np.flatnonzero(self.weight)
            column = whole.column(name).factorized()
            terms, bag = Terms.learn(column, rows, most)
            whole.values[terms] = bag
            if len(rows) < whole.n:
                column, bag = replace(column, codes=column.codes[rows]), bag[rows]  # type: ignore[index]
        else:
            rows, parts = self.picked, []
            for batch in self.source.batches([name]):
                texts, codes = documents(batch.column(name))
                parts.append(texts.gather(codes[self._picked_in(batch.rows)]))
            column = Column(name, pl.concat(parts)).factorized()
            terms, bag = Terms.learn(column, np.arange(len(rows)), most)
        return Prose(name, Fingerprint(name), terms, rows, column, bag)

    def _picked_in(self, rows: slice) -> np.ndarray:
        first, last = np.searchsorted(self.picked, [rows.start, rows.stop])
        return self.picked[first:last] - rows.start

    def _quantities(self, number: Number) -> list[Quantity]:
        name = number.column
        parts: dict[str, Numeric] = {name: number}
        if number.content == "instant":
            parts = {f"{name}_{part}": Calendar(number, part) for part in CALENDAR}
        summaries: dict[str, list] = {label: [] for label in parts}
        for batch in self.source.batches([name]):
            for label, part in parts.items():
                summaries[label].append(self._summary(batch[part], batch.rows))
        found: list[Quantity] = []
        for label, part in parts.items():
            weight, total, low, high, missing, samples = zip(*summaries[label], strict=True)
            if sum(weight) == 0:
                return []
            if found and min(low) == max(high):
                continue
            mean = float(np.clip(sum(total) / sum(weight), min(low), max(high)))
            sample = samples[0] if len(samples) == 1 else np.concatenate(samples)
            has_missing = any(missing) and not found  # the parts of a date are missing together
            found.append(
                Quantity(name, label, part, mean, min(low), max(high), has_missing, sample)
            )
        return found

    def _summary(self, x: np.ndarray, rows: slice) -> tuple:
        picked = self._picked_in(rows)
        sample = x if len(picked) == len(x) else x[picked]
        w = None if self.weight is None else self.weight[rows]
        if w is not None:
            x, w = x[w > 0], w[w > 0]
        present = ~np.isnan(x)
        missing = not present.all()
        if missing:
            x, w = x[present], None if w is None else w[present]
        weight, total = (len(x), x.sum()) if w is None else (w.sum(), (w * x).sum())
        low, high = float(x.min(initial=np.inf)), float(x.max(initial=-np.inf))
        return weight, total, low, high, missing, sample


def _levels(
    keys: pl.Series, rows: np.ndarray, matching: Matching
) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """Each level's most usual spelling and its rows, and each key's level.

    The levels run from A to Z, after level 0, which is missing.
    """
    spellings = normalized(keys, "trimmed", form=None).fill_null("")
    ranks = pc.rank(normalized(spellings, matching).to_arrow(), tiebreaker="dense")
    level = ranks.to_numpy().astype(np.intp) - 1
    totals = np.bincount(level, rows)
    usual = np.empty(len(totals), np.intp)
    usual[level] = np.arange(len(keys))
    shared = np.flatnonzero(np.bincount(level)[level] > 1)
    if len(shared) > 1:
        rivals = pl.DataFrame({"key": shared, "text": spellings[shared], "rows": rows[shared]})
        rivals = rivals.with_columns(pl.sum("rows").over("text"), level=level[shared])
        best = rivals.sort("rows", "text", descending=[True, False]).unique("level", keep="first")
        usual[best["level"].to_numpy()] = best["key"].to_numpy()
    return spellings.gather(usual), totals, level


def _in_order(name: str, categories: pl.Series, matching: Matching) -> Level:
    keys = keys_of(categories)
    compared = normalized(keys, matching).fill_null("")
    keys = keys.filter(compared.is_first_distinct() & (compared != ""))
    return Level(name, Vocabulary(keys, Column(name, categories).content, matching), len(keys))


def _merged(*tallies: Tally) -> Tally:
    keys, rows, weight = zip(*tallies, strict=True)
    merged = Column("", pl.concat(keys).fill_null("")).factorized()
    assert merged.codes is not None
    sums = [np.bincount(merged.codes, np.concatenate(part)) for part in (rows, weight)]
    return Tally(merged.values.replace("", None), *sums)
