"""Level identity: when two values are the same category.

A level is known by its key, which is text. The keys of 3, 3.0 and Decimal("3.00") are all "3".
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.compute as pc

from nestfit.data.columns import Column, Content, is_whole, magnitudes
from nestfit.data.notation import BOOLEAN, CLOCK, ISO, is_marker, parse

UNKNOWN, ABSENT = -1, -2
FEW_KEYS = 1_000


def keys_of(values: pl.Series) -> pl.Series:
    """Null for a missing value, which empty text also is. A time's key is its seconds."""
    dtype = values.dtype
    if dtype == pl.String:
        empty = values == ""
        return values.set(empty.fill_null(False), None) if empty.any() else values
    if is_whole(values):
        return values.cast(pl.String)
    if dtype == pl.Float32:  # by its shortest digits, so that 0.1 is 0.1
        values = values.cast(pl.String).cast(pl.Float64)
    return _number_keys(magnitudes(values))


def fixed_order(keys: pl.Series) -> np.ndarray:
    """The positions of the keys that are not null, in an order that the rows do not affect."""
    if len(keys) < FEW_KEYS:
        texts = keys.to_list()
        present = [j for j, text in enumerate(texts) if text is not None]
        return np.array(sorted(present, key=texts.__getitem__), dtype=np.intp)
    order = np.argsort(keys.hash().to_numpy())  # for many, this is quicker than A to Z
    return order[keys.is_not_null().to_numpy()[order]]


def _number_keys(numbers: np.ndarray) -> pl.Series:
    texts = pl.Series(numbers + 0.0, nan_to_null=True).cast(pl.String)  # adding 0 mends -0.0
    return texts.str.strip_suffix(".0")


def _read_as(content: Content, keys: pl.Series) -> pl.Series:
    """The keys that text would have had, if a file's reader had given it this type."""
    if content != "number":
        return _number_keys(parse(keys, ISO if content == "instant" else CLOCK))
    exact = keys.str.strip_chars().cast(pl.Int128, strict=False).cast(pl.String)
    return exact.zip_with(exact.is_not_null(), _number_keys(parse(keys, BOOLEAN)))


def hash_table(integers: np.ndarray) -> pd.Index:
    """An index that threads can share. pandas would fill it at first use, which is not safe."""
    index = pd.Index(integers)
    index.get_indexer(integers[:1] + 1)
    return index


class Vocabulary:
    """The levels of a column, in a fixed order."""

    def __init__(self, keys: pl.Series | Sequence[str], content: Content) -> None:
        self.keys = keys if isinstance(keys, pl.Series) else pl.Series(keys, dtype=pl.String)
        self.content = content

    def __len__(self) -> int:
        return len(self.keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.keys.to_list(), self.content)

    @cached_property
    def index(self) -> dict[str, int]:
        return dict(zip(self.keys.to_list(), range(len(self)), strict=True))

    @cached_property
    def has_long_integers(self) -> bool:
        return bool(self.keys.str.contains(r"^-?[0-9]{16,}$").any())

    def label(self, position: int) -> str:
        """A level as people write it."""
        key = self.keys[position]
        if self.content == "instant":
            return str(np.datetime64(round(float(key)), "s")).removesuffix("T00:00:00")
        return key

    def find(self, column: Column) -> np.ndarray:
        """The position of each of a factorized column's distinct values, or UNKNOWN or ABSENT."""
        if column.content == self.content == "text" and len(column.values) < FEW_KEYS:
            index, texts = self.index, column.values.to_list()
            return np.array([index.get(text, UNKNOWN) if text else ABSENT for text in texts])
        keys, known = keys_of(column.values), self.keys
        absent = keys.is_null().to_numpy()
        found = self._positions(keys)
        inexact = column.values.dtype.is_float() and column.is_huge
        if inexact and self.has_long_integers:
            raise ValueError(
                f"Column {column.name!r} held long identifiers at fit, and now holds floats, "
                "which have lost their last digits. Read it as text or as nullable integers."
            )
        # A reader gives the same file's column another type when the rows differ.
        if column.content == "text" and self.content not in ("text", "nothing"):
            found = self._positions(_read_as(self.content, keys))
            absent = absent | is_marker(keys).to_numpy()
        elif self.content == "text" and column.content not in ("text", "nothing"):
            aliases = _read_as(column.content, known)
            shared = aliases.filter(aliases.is_duplicated()).drop_nulls()
            unclear = keys.filter(found == UNKNOWN).drop_nulls()
            unclear = unclear.filter(unclear.is_in(shared.implode()))
            if len(unclear):
                raise ValueError(
                    f"Column {column.name!r} was text at fit, and now has the number "
                    f"{unclear[0]}, which matches several of its levels. Read it as text."
                )
            by_alias = pc.index_in(keys.to_arrow(), aliases.to_arrow()).fill_null(UNKNOWN)
            found = np.where(found == UNKNOWN, by_alias.to_numpy(), found)
        return np.where(absent, ABSENT, found)

    @cached_property
    def _hashes(self) -> pd.Index:
        return hash_table(self.keys.hash().to_numpy())

    def _positions(self, keys: pl.Series) -> np.ndarray:
        if len(keys) < FEW_KEYS or not len(self):
            return np.array([self.index.get(key, UNKNOWN) for key in keys.to_list()], dtype=int)
        found = self._hashes.get_indexer(keys.hash().to_numpy())
        same = self.keys.gather(np.maximum(found, 0)).eq_missing(keys).to_numpy()
        return np.where(same, found, UNKNOWN)
