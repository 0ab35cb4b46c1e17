"""The trees that correct a library's blend. A library of one linear model leaves them work."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from saved_models import linear_library
from sklearn.metrics import log_loss

import nestfit as nf


@pytest.fixture(autouse=True)
def only_linear():
    with linear_library():
        yield


def table(n=900):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    return X, X["a"] + 2 * X["b"] * X["c"] + rng.normal(0, 0.3, n)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_it_learns_what_the_members_leave(loss):
    X, y = table()
    y = np.exp(y / 8)
    stack = nf.SuperLearnerRegressor(loss=loss, cv=3).fit(X[:600], y[:600])
    assert stack.second_level_rounds_ > 1
    assert stack.score(X[600:], y[600:]) > 0.2 + stack.members_["linear"].score(X[600:], y[600:])
    np.testing.assert_allclose(stack.predict(X[600:601]), stack.predict(X[600:])[:1], rtol=1e-9)


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_it_learns_classes(edges):
    X, y = table()
    y = np.digitize(y, edges)
    stack = nf.SuperLearnerClassifier(cv=3).fit(X[:600], y[:600])
    both = stack, stack.members_["linear"]
    ours, member = (log_loss(y[600:], each.predict_proba(X[600:])) for each in both)
    assert ours < 0.9 * member


def test_it_is_left_out_where_it_gains_nothing():
    X, _ = table()
    y = X["a"] + np.random.default_rng(1).normal(size=len(X))
    stack = nf.SuperLearnerRegressor(cv=3).fit(X, y)
    plain = nf.SuperLearnerRegressor(cv=3, blender="calibrated").fit(X, y)
    assert stack.second_level_rounds_ == 0
    np.testing.assert_array_equal(stack.predict(X), plain.predict(X))


def test_a_small_table_or_a_named_blender_has_none():
    X, y = table(600)
    assert nf.SuperLearnerRegressor(cv=3, blender="convex").fit(X, y).second_level_rounds_ == 0
    with patch("nestfit.stacking.library.SECOND_LEVEL_ROWS", 601):
        assert nf.SuperLearnerRegressor(cv=3).fit(X, y).second_level_rounds_ == 0


def test_intervals_come_from_rows_that_its_trees_did_not_see():
    X, y = table(2_600)
    low, high = nf.SuperLearnerRegressor().fit(X[:600], y[:600]).predict_interval(X[600:]).T
    assert np.mean((low <= y[600:]) & (y[600:] <= high)) == pytest.approx(0.9, abs=0.04)


def test_a_held_out_outcome_does_not_reach_it():
    X, y = table(450)
    fold, stack = np.arange(450) % 3, nf.SuperLearnerRegressor(cv=3)
    first, second = (
        nf.cross_frame(stack, X, y + shift * (fold == 0), cv=fold).frame.to_numpy()[:, 0]
        for shift in (0, X["b"])
    )
    np.testing.assert_array_equal(first[fold == 0], second[fold == 0])
    assert np.corrcoef(first, X["b"] * X["c"])[0, 1] > 0.5
