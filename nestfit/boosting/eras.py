"""Finding the eras of a table: which columns came late, and which rows have them.

A late column must be told from nulls that mean something else, such as a home without a pool. Only
the rows' times, or their order, can show that a column began at some point.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from scipy.special import xlogy

from nestfit.data import tables
from nestfit.data.missing import Missing
from nestfit.data.names import listed
from nestfit.data.sample import Sample, read
from nestfit.data.schema import Schema
from nestfit.data.tables import Table

LEAST_OLD = 0.05  # a shorter run of first nulls is a warm-up, as of a lagged column
LEAST_RETIRED = 0.2  # a shorter run of last nulls is an outage
FEWEST_NULLS = 12  # fewer are not worth asking about
STRAYS = 0.1  # the share of old rows that may have a late column, as when some are filled in
NO = {"false", "0", "0.0", "no", "n"}  # how a column such as has_pool or pool_area says so
CHANCE = 1e-4  # a run of nulls that is less likely than this is not scattered


@dataclass(frozen=True, eq=False)
class Eras:
    """The eras of a table.

    Attributes
    ----------
    new_features : list of lists
        The columns that each era after the first adds. Empty if there is one era.
    labels : ndarray
        Each row's era, from 0 for the oldest.
    table : table
        Each era's number of rows and new columns.

    Examples
    --------
    >>> eras = find_eras({"size": list(range(100)), "rating": [None] * 70 + [4.5] * 30})
    >>> eras.table["rows"].to_list()
    [70, 30]
    """

    new_features: list[list[Hashable]]
    labels: np.ndarray
    table: Table

    @property
    def is_new(self) -> np.ndarray:
        """Which rows are of the newest era."""
        return self.labels == len(self.new_features)

    def __repr__(self) -> str:
        return str(self.table)


@dataclass(frozen=True, eq=False)
class EraPositions:
    """The eras as a model needs them: by the columns' positions, with what counts as null."""

    schema: Schema
    columns: list[list[int]]  # that each era after the first adds
    labels: np.ndarray
    missing: Missing

    @property
    def is_new(self) -> np.ndarray:
        return self.labels == len(self.columns)


def find_eras(X: Any, *, time: Any = None) -> Eras:
    """Find the columns that were added late, from the pattern of nulls.

    A late column is null up to some point in `time` or, without it, in the order of the rows.
    If no column is, but some have many nulls, the error names them: such nulls may mean that
    there was nothing to record, as for the pool of a home without one.

    Parameters
    ----------
    X : table
    time : array-like, optional
        Each row's time. Without it, the rows must run from old to new.

    Returns
    -------
    Eras

    Examples
    --------
    >>> X = {"size": list(range(100)), "rating": [None] * 70 + [4.5] * 30}
    >>> find_eras(X).new_features
    [['rating']]
    """
    found = read_eras(*read(X, None, time=time), "auto")
    new_features, count = labelled(found.schema, found.columns), len(found.columns) + 1
    columns = {
        "era": np.arange(count),
        "rows": np.bincount(found.labels, minlength=count),
        "new_features": ["", *(", ".join(map(str, era)) for era in new_features)],
    }
    return Eras(new_features, found.labels, tables.result_table(columns, found.schema.kind))


def read_eras(X: Table, sample: Sample, new_features: Any, frozen: bool = False) -> EraPositions:
    """Find the eras from `new_features`, the sample's era labels, or the pattern of nulls."""
    # With a fitted trunk or with labels, a table need not show its old rows by their nulls.
    schema, missing = Schema.of(X), Missing.of(X, literal=frozen or sample.era is not None)
    time = sample.time
    if isinstance(new_features, str) and new_features == "auto":
        time = np.arange(sample.n) if time is None else time
        nulls = missing.cells(X, range(X.shape[1]))
        if sample.era is None:
            columns = _late_columns(X, nulls, sample)
        else:
            columns = _columns_by_label(nulls, sample.era)
    else:
        columns = named_columns(schema, new_features)
    if sum(map(len, columns)) == len(schema.labels):
        raise ValueError(
            f"All {X.shape[1]} feature(s) of X are new. Leave some for the trunk, in new_features."
        )
    labels = np.zeros(sample.n, dtype=int)
    start = 0
    for era, positions in enumerate(columns, start=1):
        known = missing.has_any(X, positions)
        if sample.era is not None:  # the era starts at the first label that has its columns
            has = np.flatnonzero(_eras_with(known[:, None], sample.era))
            start = has[has > start].min(initial=sample.era.max() + 1)
            known = sample.era >= start if sample.era.any() else known
        elif not positions:
            raise ValueError("new_features is empty. Name the late columns, or pass era= to fit.")
        elif time is not None:
            known |= _since_start(known, time)
        labels[known] = era
    if not (frozen or sample.era is not None or isinstance(new_features, str)):
        _check_nested(X, columns, labels, missing)
    return EraPositions(schema, columns, labels, missing)


def _check_nested(X: Table, columns: list[list[int]], labels: np.ndarray, missing: Missing) -> None:
    """Refuse lists of columns unless each began before the next, and went on beside it."""
    names = tables.column_names(X)
    for era, (first, second) in enumerate(pairwise(columns), start=1):
        has, later = missing.has_any(X, first), labels > era
        if not (has.any() and later.any()):
            continue
        if not (labels == era).any():
            problem = "no row has only the first"
        elif has[later].mean() < STRAYS * has[labels == era].mean():
            problem = "the rows that have the second lack the first"
        else:
            continue
        before, after = (listed(names[j] for j in each) for each in (first, second))
        raise ValueError(
            f"The lists in new_features are not nested in time: [{before}] comes before "
            f"[{after}], but {problem}. List them from the earliest to the latest, or put them "
            "in one list."
        )


def labelled(schema: Schema, columns: list[list[int]]) -> list[list[Hashable]]:
    """Return each era's columns by name, or by position if the table has no names."""
    names = schema.labels if schema.named else range(len(schema.labels))
    return [[names[j] for j in era] for era in columns]


def _since_start(known: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Mark the rows since the columns began. They are new, even if they have nulls there."""
    order = np.argsort(time, kind="stable")
    run = _leading_run(~known[order], time[order])
    return time >= time[order[run]] if run else known


def named_columns(schema: Schema, new_features: Any) -> list[list[int]]:
    """Return the positions for each era, given a column, a list, or a list of lists."""
    single = isinstance(new_features, str | int)
    given = [] if new_features is None else [new_features] if single else list(new_features)
    lists = all(isinstance(era, list | np.ndarray) for era in given)
    tuples = all(type(era) is tuple and era not in schema.labels for era in given)  # not names
    nested = bool(given) and (lists or tuples)
    columns = [schema.positions(era, "new_features") for era in (given if nested else [given])]
    if len(set().union(*columns)) < sum(map(len, columns)):
        raise ValueError("new_features puts a column in two eras. List it in its first era only.")
    return columns


def _eras_with(present: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Return, for each label and column, whether the column has more than stray values there."""
    share = np.array([present[label == era].mean(axis=0) for era in range(label.max() + 1)])
    return share > STRAYS * share.max(axis=0)


def _columns_by_label(missing: np.ndarray, label: np.ndarray) -> list[list[int]]:
    """Return the columns that each era label is the first to have."""
    seen = _eras_with(~missing, label)
    first = seen.argmax(axis=0)
    columns = [np.flatnonzero(first == era).tolist() for era in range(1, len(seen))]
    return [era for era in columns if era] or columns


# Late columns, from the pattern of nulls


def _late_columns(X: Table, null: np.ndarray, sample: Sample) -> list[list[int]]:
    """Return the positions of the columns that each era adds, or raise if that is ambiguous."""
    time = None if sample.time is None else np.sort(sample.time)
    if sample.time is not None:
        null = null[np.argsort(sample.time, kind="stable")]
    partial = np.flatnonzero(null.any(axis=0) & ~null.all(axis=0)).tolist()
    start = {j: run for j in partial if (run := _leading_run(null[:, j], time))}
    if not start:
        many = max(FEWEST_NULLS, LEAST_OLD * len(null))
        if doubtful := [j for j in partial if null[:, j].sum() >= many]:
            order = "the order of the rows" if time is None else "time"
            _ambiguous(X, doubtful, f"{order} does not show a point at which they began")
        return []
    end = {j: _leading_run(null[::-1, j], None if time is None else time[::-1]) for j in partial}
    if both := [j for j in start if 3 * end[j] > len(null) - start[j]]:  # a shorter gap: an outage
        _ambiguous(X, both, "they are null both at the start and at the end")
    eras = _grouped_by_start(start, null)
    if time is None:
        if retired := [j for j in partial if end[j] > LEAST_RETIRED * len(null)]:
            _ambiguous(X, [*start, *retired], "the rows could run from old to new, or the reverse")
        for era in eras:
            _check_row_order(X, era, null[:, era], sample)
    return eras


def _leading_run(null: np.ndarray, time: np.ndarray | None) -> int:
    """Count the first rows that are null but for a few strays, or return 0 if it may be chance.

    It is the likeliest point for a change in the rate of nulls, and never parts rows of one time.
    """

    def likelihood(nulls: np.ndarray | int, rows: np.ndarray | int) -> np.ndarray:
        return xlogy(nulls, nulls / rows) + xlogy(rows - nulls, 1 - nulls / rows)

    n, total = len(null), null.sum()
    rows, nulls = np.arange(1, n), np.cumsum(null)[:-1]
    possible = (nulls >= (1 - STRAYS) * rows) & (nulls * n > total * rows)
    if time is not None:
        possible &= time[1:] != time[:-1]
    rows, nulls = rows[possible], nulls[possible]
    if not len(rows):
        return 0
    gain = likelihood(nulls, rows) + likelihood(total - nulls, n - rows) - likelihood(total, n)
    run = int(rows[gain.argmax()])
    return run if run >= LEAST_OLD * n and gain.max() > np.log(n**0.5 / CHANCE) else 0


def _grouped_by_start(start: dict[int, int], null: np.ndarray) -> list[list[int]]:
    """Group columns into eras. Close starts are one era, as scattered nulls can delay a start."""
    first, *later = sorted(start, key=start.__getitem__)
    eras = [[first]]
    for j in later:
        delay = start[j] - start[eras[-1][0]]
        by_chance = null[start[j] :, j].mean() ** delay > CHANCE
        if by_chance or delay <= 0.01 * len(null):
            eras[-1].append(j)
        else:
            eras.append([j])
    return [sorted(era) for era in eras]


def _check_row_order(X: Table, era: list[int], null: np.ndarray, sample: Sample) -> None:
    """Refuse an order that is there for another reason than the rows' age."""
    old = np.logical_and.reduce(null, axis=1)
    if sample.y is not None and _is_sorted(sample.y.values):
        _ambiguous(X, era, "the rows are sorted by y")
    frame = tables.to_kind(X, "pandas")
    for j, (name, column) in enumerate(frame.items()):
        value = column.iloc[old.argmax()]
        says_no = j not in era and str(value).strip().lower() in NO
        if says_no and ((column == value).to_numpy(bool, na_value=False) == old).all():
            _ambiguous(X, era, f"they are null exactly where {name!r} is {value}")


def _is_sorted(values: np.ndarray) -> bool:
    """Whether the values are sorted in either direction, or class by class in any order."""
    steps, distinct = np.diff(values.astype(float)), len(np.unique(values))
    by_class = np.count_nonzero(steps) == distinct - 1 and 2 * distinct < len(values)
    return distinct > 1 and (by_class or steps.min() >= 0 or steps.max() <= 0)


def _ambiguous(X: Table, columns: Iterable[int], reason: str) -> NoReturn:
    names = tables.column_names(X)
    raise ValueError(
        f"The eras are ambiguous. The columns [{listed(names[j] for j in sorted(columns))}] may "
        f"be late, but {reason}. If they were not recorded for the old rows, name them in "
        "new_features=, or pass time= or era=. If a null means that there is nothing to record, "
        "it marks no era: use a super learner."
    )
