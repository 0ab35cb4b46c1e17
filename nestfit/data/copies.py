"""Rows that are present more than once. A fit that sees one copy knows the other's outcome.

Equal rows are copies if two things hold. They are far more common than independent columns would
make them, which is settled once, from X alone. And their outcomes agree, which each split asks
of its own rows, so that no plan depends on an outcome outside it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from nestfit.data import tables
from nestfit.data.tables import Table

LEAST_SHARE = 0.01  # of rows that repeat an earlier one
LEAST_REPEATS = 3
TIMES_CHANCE = 3
LEAST_AGREEMENT = 0.8  # of outcomes, as Cohen's kappa
MOST_PER_ROW = 10  # rows that come more often than this, on average, are levels
FEWEST_DISTINCT = 10
PROSE_LENGTH = 30


def find_copies(X: Table) -> np.ndarray | None:
    """A code for each row, which equal rows share. None if they are few, or equal by chance."""
    return find_copies_in(partial(_columns, X), X.shape[0])


def find_copies_in(columns: Callable[[Any], Iterable[Any]], n: int) -> np.ndarray | None:
    """As `find_copies`. `columns(rows)` yields the columns at sorted rows, or whole for None."""
    size = int(np.sqrt(10 * n / LEAST_SHARE))  # a probe that holds ten pairs, at the least share
    if size < n / 2:
        probe = np.cumsum(np.random.default_rng(0).geometric(size / n, size)) - 1
        probe = probe[probe < n]
        if _beyond_chance(columns(probe), len(probe), LEAST_REPEATS) is None:
            return None
    return _beyond_chance(columns(None), n, max(LEAST_REPEATS, LEAST_SHARE * n))


def outcomes_agree(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether equal rows have equal outcomes, as copies do and the rows of one shop do not."""
    _, first, code = np.unique(codes, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[code] != np.arange(len(codes)))
    return len(first) >= FEWEST_DISTINCT and _agree(y, repeats, first[code[repeats]])


def copied_rows(X_new: Table, X: Table, y_new: Any = None, y: Any = None) -> np.ndarray:
    """A mask of the rows of `X_new` that are copies of rows of X. Both have the same columns.

    It is all false if the equal rows are few or due to chance, or if their outcomes differ.
    """
    n, m = X.shape[0], X_new.shape[0]
    if sparse.issparse(X) != sparse.issparse(X_new):
        X, X_new = (sparse.csr_matrix(tables.to_kind(table, "numpy")) for table in (X, X_new))
    pairs = zip(_columns(X, None), _columns(X_new, None), strict=True)
    joined = (pd.concat([_series(old), _series(new)]) for old, new in pairs)
    none = np.zeros(m, dtype=bool)
    if (found := _equal_rows(joined, n + m, 1)) is None:
        return none
    codes, chance = found
    old, new = (np.bincount(part, minlength=n + m) for part in (codes[:n], codes[n:]))
    copied = old[codes[n:]] > 0
    rows = n + np.flatnonzero(copied)
    if n == m and (codes[:n] == codes[n:]).all() and codes.max() > 0:  # the table itself
        originals = rows - n
    else:
        few = len(rows) < max(min(LEAST_REPEATS, m), LEAST_SHARE * m)
        if few or old @ new <= TIMES_CHANCE * chance * n * m or _are_levels(codes[:n]):
            return none
        originals = np.unique(codes, return_index=True)[1][codes[rows]]
    if y is None or y_new is None:
        return copied
    outcomes = pd.concat([_series(y), _series(y_new)]).to_numpy()
    return copied if _agree(outcomes, rows, originals) else none


def _agree(y: np.ndarray, rows: np.ndarray, originals: np.ndarray) -> bool:
    if not len(rows):
        return False
    chance = _coincidence(pd.factorize(y)[0])
    return bool(np.mean(y[rows] == y[originals]) - chance > LEAST_AGREEMENT * (1 - chance))


def _beyond_chance(columns: Iterable[Any], n: int, least: float) -> np.ndarray | None:
    if (found := _equal_rows(columns, n, least)) is None:
        return None
    codes, chance = found
    return codes if _coincidence(codes) > TIMES_CHANCE * chance and not _are_levels(codes) else None


def _equal_rows(columns: Iterable[Any], n: int, least: float) -> tuple[np.ndarray, float] | None:
    """Each row's code, and the chance that two rows are equal if the columns are independent.

    None as soon as fewer than `least` rows repeat, which on most tables takes a column or two.
    """
    rows, codes, chance, finest = np.arange(n), np.zeros(n, dtype=np.int64), 1.0, 0
    for column in map(_series, columns):
        if TIMES_CHANCE * chance * n * n < 1:  # any pair is beyond chance, so follow only the ties
            tied = np.bincount(codes)[codes] > 1
            rows, codes, column = rows[tied], codes[tied], column.take(rows[tied])
        try:
            own, values = pd.factorize(column)
        except (TypeError, NotImplementedError, UnicodeError):  # lists in cells, and the like
            own, values = pd.factorize(np.array([ascii(cell) for cell in column], dtype=object))
        codes, distinct = pd.factorize(codes * (len(values) + 1) + own + 1)
        if len(rows) - len(distinct) < least:
            return None
        chance *= _coincidence(own + 1)
        if len(values) > finest and _is_fine_grained(np.asarray(values[:100])):
            finest = len(values)
    whole = np.arange(n, 2 * n)
    whole[rows] = codes
    codes = pd.factorize(whole)[0]
    # A measurement or a document that all but names its row does not come twice by chance.
    return codes, 0.0 if finest >= 0.9 * (codes.max() + 1) else chance


def _coincidence(codes: np.ndarray) -> float:
    """The chance that two different rows have the same code."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1)) / max(len(codes) * (len(codes) - 1), 1)


def _are_levels(codes: np.ndarray) -> bool:
    return len(codes) > MOST_PER_ROW * (codes.max() + 1)


def _is_fine_grained(values: np.ndarray) -> bool:
    if values.dtype.kind == "f":
        return bool((values != values.round()).any())
    return bool(np.mean([len(v) if isinstance(v, str) else 0 for v in values]) >= PROSE_LENGTH)


def _columns(X: Table, rows: np.ndarray | None) -> Iterator[Any]:
    if sparse.issparse(X):  # equal rows have equal projections, and others almost never do
        projection = X @ np.random.default_rng(0).random(X.shape[1])
        yield projection if rows is None else projection[rows]
        return
    for j in range(X.shape[1]):
        column = tables.column(X, j)
        column = column.array if isinstance(column, pd.Series) else column
        yield column if rows is None else column[rows]


def _series(column: Any) -> pd.Series:
    if isinstance(column, pl.Series):
        if column.dtype == pl.String:  # without making an object of each text
            return column.to_pandas(use_pyarrow_extension_array=True)
        beyond_numpy = column.dtype.is_nested() or str(column.dtype).endswith("Int128")
        column = (column.hash() if beyond_numpy else column).to_numpy()
    if isinstance(column, pd.arrays.NumpyExtensionArray):
        column = np.asarray(column)
    if isinstance(column, np.ndarray) and (
        column.dtype.kind in "OUSV" or not column.dtype.isnative
    ):
        return pd.Series(column.astype(object, copy=False), dtype=object)
    return pd.Series(column, copy=False)
