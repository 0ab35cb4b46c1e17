"""What each column is, and what it holds. Nothing here looks at y."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from nestfit.data import notation as notations
from nestfit.data.columns import Column, Content
from nestfit.data.detection import detect
from nestfit.data.levels import Vocabulary, fixed_order, keys_of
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
)
from nestfit.treatment.source import Source

MAX_LAZY_LEVELS = 5_000_000
FEW_NUMBERS = 32


@dataclass(eq=False)
class Factor:
    """A column that is read as levels."""

    column: str
    input: Level
    weight: np.ndarray  # at each of the input's positions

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
    def levels(self) -> np.ndarray | None:
        """The values in the sample, if they are few."""
        for part in (self.sample[:200], self.sample):
            values = np.unique(part[~np.isnan(part)])
            if len(values) > FEW_NUMBERS:
                return None
        return values


Variable = Factor | Quantity
Tally = tuple[pl.Series, np.ndarray, np.ndarray]  # keys, of which null is missing; rows; weights


class Survey:
    """Rows without weight are not seen at all."""

    def __init__(
        self, source: Source, weight: np.ndarray | None, sample_size: int, rare_count: int
    ) -> None:
        self.source, self.weight, self.rare_count = source, weight, rare_count
        live = source.n if weight is None else np.count_nonzero(weight)
        if live > sample_size:
            self.picked = np.sort(np.random.default_rng(0).choice(live, sample_size, replace=False))
        else:
            self.picked = np.arange(live)
        if weight is not None and live < source.n:
            self.picked = np.flatnonzero(weight)[self.picked]

    def variables(self, name: str, role: str | None) -> list[Variable]:
        """`role` is "categorical" or "numeric" if the user has said."""
        first = self._first(name)
        content, notation = first.content, None
        found: list[Any] = []
        declared = role == "categorical" or (first.declared and role is None)
        if declared or content in ("text", "nothing") or first.has_huge_integers:
            factor = self._factor(name, content)
            if content == "text" and not declared:
                keys = factor.input.vocabulary.keys
                notation = detect(keys, name, insist=role == "numeric")
            if notation:
                found = self._quantities(Number(name, notations.content_of(notation), notation))
            elif content == "number" and not declared:
                found = self._quantities(Number(name))
            if not found or (role is None and notation in (None, notations.DIGITS)):
                found = [factor, *found]
        else:
            notation = notations.BOOLEAN if first.values.dtype == pl.Boolean else None
            found = self._quantities(Number(name, content, notation, first.zone))
            found = found or [self._factor(name, "nothing")]
        if whole := self.source.whole:
            for variable in found:
                whole[variable.input]
            del whole.columns[name]
        return list(found)

    def _first(self, name: str) -> Column:
        """The first batch of the column that has any values."""
        for batch in self.source.batches([name]):
            column = batch.columns[name] = batch.column(name)
            if column.content != "nothing":
                break
        return column

    def _factor(self, name: str, content: Content) -> Factor:
        tally = None
        for batch in self.source.batches([name]):
            column = batch.columns[name] = batch.column(name).factorized()
            tally = (
                self._tally(column, batch)
                if tally is None
                else _merged(tally, self._tally(column, batch))
            )
            if not self.source.whole and len(tally[0]) > MAX_LAZY_LEVELS:
                raise ValueError(
                    f"Column {name!r} has over {MAX_LAZY_LEVELS:,} distinct values, the limit for "
                    "a LazyFrame. Drop it, cast it to numbers, or name it in passthrough=."
                )
        assert tally is not None
        keys, rows, weights = tally if content == "text" else _merged(tally)  # 0.0 is -0.0
        present = fixed_order(keys)
        order = present[rows[present] > 0]
        rare = rows[order] <= self.rare_count
        kept, pooled = order[~rare], order[rare]
        levels = keys[np.concatenate([kept, pooled], dtype=np.uint32, casting="unsafe")]
        vocabulary = Vocabulary(levels, content if len(order) else "nothing")
        level = Level(name, vocabulary, len(kept))
        position = np.full(len(keys), MISSING, np.min_scalar_type(level.size))
        position[present], position[pooled] = NEW, RARE
        position[kept] = np.arange(FIRST_LEVEL, level.size)
        if self.source.whole and content == "text":  # this saves looking each level up again
            batch.values[level] = column.by_row(position[1:], MISSING)
        return Factor(name, level, np.bincount(position, weights, level.size))

    def _tally(self, column: Column, batch: Batch) -> Tally:
        assert column.codes is not None
        size = len(column.values) + 1
        rows, weight = np.zeros((2, size))
        for piece in batch.pieces(size):
            codes = np.add(column.codes[piece.local], 1, dtype=np.intp)
            if self.weight is None:
                rows += np.bincount(codes, minlength=size)
            else:
                rows += np.bincount(codes, self.weight[piece.rows] > 0, size)
                weight += np.bincount(codes, self.weight[piece.rows], size)
        keys = pl.Series([None], dtype=pl.String).append(keys_of(column.values))
        return keys, rows, rows if self.weight is None else weight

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
        picked = self.picked[slice(*np.searchsorted(self.picked, [rows.start, rows.stop]))]
        sample = x if len(picked) == len(x) else x[picked - rows.start]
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


def _merged(*tallies: Tally) -> Tally:
    keys, rows, weight = zip(*tallies, strict=True)
    merged = Column("", pl.concat(keys).fill_null("")).factorized()
    assert merged.codes is not None
    sums = [np.bincount(merged.codes, np.concatenate(part)) for part in (rows, weight)]
    return keys_of(merged.values), sums[0], sums[1]
