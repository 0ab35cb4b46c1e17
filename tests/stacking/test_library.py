"""The named libraries: what they hold for a table, and what they promise."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LassoCV
from support import numeric_table, raw_table

import nestfit as nf
from nestfit.models.libraries import LIBRARIES, Size
from nestfit.models.network import Network


def test_the_library_is_sized_to_the_table():
    sizes = (Size(n, 1, columns=100) for n in (500, 5_000, 500_000))
    wide, middling, huge = map(LIBRARIES[None], sizes)
    assert wide.keys() - middling.keys() == {"lasso"}
    assert middling.keys() - huge.keys() == {"linear", "network"}
    many_classes = LIBRARIES[None](Size(5_000, 100))
    rounds = [each["booster"].max_rounds for each in (many_classes, huge, middling)]
    assert rounds == sorted(set(rounds))


def test_more_work_gives_less_loss():
    X, y = make_friedman1(2_150, n_features=6, noise=0.5, random_state=0)
    losses = []
    for members in ("fast", None):
        stack = nf.SuperLearnerRegressor(members, cv=3).fit(X[:150], y[:150])
        losses.append(1 - stack.score(X[150:], y[150:]))
    assert losses[1] < 0.9 * losses[0] < 0.2
    best = min(1 - member.score(X[150:], y[150:]) for member in stack.members_.values())
    assert losses[1] < 1.1 * best


def test_thorough_has_the_default_members_and_more():
    X, y = raw_table(120)
    stack = nf.SuperLearnerRegressor("thorough", cv=2).fit(X[:80], y[:80])
    assert stack.weights_.keys() > LIBRARIES[None](Size(80, 1)).keys()
    assert stack.score(X[80:], y[80:]) > 0.5


@pytest.mark.parametrize(("cv", "time", "fits"), [(None, 0, 15), (2, 0, 2), (None, 1, 1)])
def test_thorough_repeats_only_the_folds_that_it_draws_itself(monkeypatch, cv, time, fits):
    monkeypatch.setitem(LIBRARIES, "thorough", lambda size: {"network": Network(max_rounds=1)})
    X, y = numeric_table()
    stack = nf.SuperLearnerRegressor("thorough", cv=cv)
    stack.fit(X, y, time=np.arange(len(y)) if time else None)
    assert len(stack.members_["network"].models_) == fits


@pytest.mark.parametrize("members", [None, "fast"])
def test_a_library_repeats_itself_and_stays_in_range(members):
    X, y = raw_table(100)
    weight = np.random.default_rng(0).integers(1, 4, size=100)
    far = X.assign(a=np.where(np.arange(100) % 2, 1e15, -1e15))
    first, second = (
        nf.SuperLearnerRegressor(members, cv=3).fit(X, y, weight * k).predict(far) for k in (1, 64)
    )
    np.testing.assert_allclose(first, second, rtol=1e-9)
    assert np.abs(first - np.mean(y)).max() < np.ptp(y)


def test_with_few_of_many_columns_a_stack_is_about_as_good_as_the_lasso():
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1_100, 150))
        y = X[:, :4] @ [1, -1, 0.8, 0.6] + rng.normal(size=len(X))
        models = nf.SuperLearnerRegressor(["linear", "lasso"]), LassoCV(alphas=20)
        ours, theirs = (1 - m.fit(X[:100], y[:100]).score(X[100:], y[100:]) for m in models)
        ratios.append(ours / theirs)
    assert np.mean(ratios) < 1.05
