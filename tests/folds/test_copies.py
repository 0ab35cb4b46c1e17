"""Rows that are present twice stay in one fold, and rows that are equal by chance do not."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from support import LIBRARIES, assert_one_rule, numeric_table, raw_table

import nestfit as nf
from nestfit.data.copies import copied_rows, find_copies
from nestfit.data.sample import read
from nestfit.folds.separation import split_off
from nestfit.folds.splitting import make_folds

NEAREST = KNeighborsRegressor(1)


def with_copies(n, share):
    return np.random.default_rng(1).permutation(np.arange(int(n * (1 + share))) % n)


def is_together(rows, labels):
    return pd.Series(labels).groupby(rows).nunique().max() == 1


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("n", "share"), [(200, 1), (200, 0.1), (20_000, 0.02)])
def test_copies_stay_together(library, n, share):
    X, y = raw_table(n, "binary")
    rows = with_copies(n, share)
    sample = read(LIBRARIES[library](X.iloc[rows]), y[rows])[1]
    for cv in (None, 3, KFold(4), StratifiedKFold(3, shuffle=True, random_state=0)):
        folds = make_folds(sample, cv, 0)
        assert folds.covered.all() and is_together(rows, folds.labels)
    assert is_together(rows, split_off(sample, 0.3, 0))
    given = np.arange(len(rows)) % 3
    for cv in (given, PredefinedSplit(given)):
        np.testing.assert_array_equal(make_folds(sample, cv, 0).labels, given)


def test_copies_in_one_column_in_a_sparse_matrix_and_across_groups():
    X, y = numeric_table(200)
    rows = with_copies(200, 1)
    documents = [f"a review that is long enough to be prose, number {k}" for k in rows]
    for table in (X[["a"]].iloc[rows], sparse.csr_matrix(X)[rows], documents):
        assert is_together(rows, make_folds(read(table, y[rows])[1], 5, 0).labels)
    rows, groups = np.arange(400) % 200, np.arange(400) // 4
    labels = make_folds(read(X.iloc[rows], y[rows], groups=groups)[1], 5, 0).labels
    assert is_together(rows, labels) and is_together(groups, labels)


def test_equal_rows_that_are_not_copies_change_nothing():
    rng = np.random.default_rng(0)
    coarse, shop = rng.integers(6, size=(600, 3)), rng.integers(300, size=600)
    size = rng.normal(size=300)[shop]
    for X, y in (
        (coarse, coarse.sum(axis=1) % 2),
        (shop[:, None], shop % 2),
        (np.column_stack([shop, size]), size + rng.normal(size=600)),
        (np.column_stack([shop, size]), size + rng.normal(size=600) > 0),
    ):
        plain = make_folds(read(rng.normal(size=(600, 1)), y)[1], 5, 0)
        np.testing.assert_array_equal(make_folds(read(X, y)[1], 5, 0).labels, plain.labels)
        assert not copied_rows(X[400:], X[:400], y[400:], y[:400]).any()


def test_no_model_finds_skill_in_doubled_noise():
    rows = with_copies(200, 1)
    X, y = numeric_table(200)[0].iloc[rows], np.random.default_rng(5).normal(size=200)[rows]
    stack = nf.SuperLearnerRegressor({"nearest": NEAREST})
    report = nf.evaluate({"nearest": NEAREST, "stack": stack}, X, y)
    for name in ("nearest", "stack"):
        assert np.corrcoef(report.predictions[name], y)[0, 1] < 0.2
    levels = pl.DataFrame({"a": rows.astype(str), "b": (rows % 50).astype(str)})
    for table in (levels, levels.lazy()):
        treatment = nf.Treatment(["impact"], categorical=["a", "b"], smoothing=1.0)
        codes = treatment.fit_transform(table, y).lazy().collect()
        assert not codes["a_impact"].to_numpy().any()  # each level is new to its fold


def test_the_one_rule_holds_though_a_fold_decides_whether_rows_are_copies():
    X, y = numeric_table(100)
    rows = with_copies(100, 1)
    labels = np.arange(200) % 3
    stack = nf.SuperLearnerRegressor({"a": NEAREST, "b": KNeighborsRegressor(9)}, cv=4)

    def values(y):
        return nf.cross_frame(stack, X.iloc[rows], y, cv=labels).frame

    assert_one_rule(values, y[rows], labels, 0)


@pytest.mark.parametrize("library", LIBRARIES)
def test_training_rows_are_found_in_another_table(library):
    X, y = raw_table(300)
    old, new = LIBRARIES[library](X[:200]), LIBRARIES[library](X[190:])
    assert np.flatnonzero(copied_rows(new, old, y[190:], y[:200])).tolist() == list(range(10))
    assert not copied_rows(new[10:], old).any()
    coarse = LIBRARIES[library](X[["till"]])
    assert copied_rows(coarse, coarse, y, y).all()


def test_a_splitter_that_names_rows_gets_them_whatever_their_times():
    X, y = numeric_table(200)
    time = np.random.default_rng(0).permutation(200)
    late, sample = time >= 140, read(X, y, time=time)[1]

    class Own:
        def split(self, X, y=None, groups=None):
            yield np.flatnonzero(~late), np.flatnonzero(late)

    for cv in (PredefinedSplit(np.where(late, 0, -1)), Own(), TimeSeriesSplit(2, test_size=30)):
        np.testing.assert_array_equal(make_folds(sample, cv, 0).covered, late)


@pytest.mark.parametrize(("repeated", "learns"), [(60, True), (300, False)])
def test_a_forest_is_credited_with_rows_that_recur_but_not_with_oversampling(repeated, learns):
    rng = np.random.default_rng(0)
    rows = np.r_[:300, :repeated]
    X, y = rng.normal(size=(300, 6))[rows], rng.normal(size=300)[rows]
    predicted = nf.SuperLearnerRegressor(["forest"]).fit(X, y).oof_[300:]
    assert (np.corrcoef(np.ravel(predicted), y[300:])[0, 1] > 0.4) == learns


def test_rows_that_differ_only_in_the_last_of_many_columns_are_no_copies():
    X = np.random.default_rng(0).normal(size=(100, 8))[np.arange(160) % 100]
    X[130:, -1] += 1
    np.testing.assert_array_equal(find_copies(X), np.r_[0:100, 0:30, 100:130])
