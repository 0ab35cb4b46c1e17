import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import LinearSVC
from support import Spy, numeric_table, raw_table, spied

import nestfit as nf
from nestfit.data.sample import read
from nestfit.stacking.blenders import BLENDERS, BlendTarget


@pytest.mark.parametrize("blender", BLENDERS)
@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_a_memoriser_gets_little_weight(blender, task):
    X, y = numeric_table(400, task)
    if task == "regression":
        stack = nf.SuperLearnerRegressor({"linear": Ridge(), "near": KNeighborsRegressor(1)})
    else:
        members = {"linear": LogisticRegression(), "near": KNeighborsClassifier(1)}
        stack = nf.SuperLearnerClassifier(members)
    stack.set_params(blender=blender).fit(X, y)
    assert 0 <= stack.weights_["near"] < 0.2 < 0.75 < stack.weights_["linear"]
    if task != "regression":
        np.testing.assert_allclose(stack.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("blender", ["calibrated", "convex", "nnls", "greedy"])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_blenders_recover_known_weights_in_any_unit(blender, unit):
    rng = np.random.default_rng(0)
    predictions = unit * rng.normal(size=(3, 2000, 1))
    y = (0.7 * predictions[0] + 0.3 * predictions[1])[:, 0] + unit * rng.normal(0, 0.05, 2000)
    blend = BLENDERS[blender](predictions, BlendTarget.of(read(predictions[0], y)[1]))
    assert blend.weights == pytest.approx([0.7, 0.3, 0], abs=0.01)


@pytest.mark.parametrize("blender", BLENDERS)
def test_blenders_use_the_weights(blender):
    y = np.random.default_rng(0).normal(size=200)
    first = np.arange(200) < 50
    predictions = np.stack([np.where(first, y, 0), np.where(first, 0, y)])[:, :, None] + 1e-3
    target = BlendTarget.of(read(predictions[0], y, sample_weight=np.where(first, 1.0, 0))[1])
    assert BLENDERS[blender](predictions, target).weights[0] == pytest.approx(1, abs=0.01)


def test_scores_are_out_of_fold_and_members_without_weight_are_dropped():
    X, y = numeric_table(200, "binary")
    members = {"linear": LogisticRegression(), "prior": DummyClassifier()}
    stack = nf.SuperLearnerClassifier(members, blender="best", cv=KFold(4)).fit(X, y)
    expected = cross_val_predict(members["linear"], X, y, cv=KFold(4), method="predict_proba")
    assert stack.scores_["log_loss"][0] == pytest.approx(log_loss(y, expected), rel=1e-4)
    assert (stack.weights_, list(stack.members_)) == ({"linear": 1, "prior": 0}, ["linear"])
    np.testing.assert_allclose(stack.predict_proba(X), members["linear"].fit(X, y).predict_proba(X))


def test_a_member_may_give_decision_values():
    X, y = numeric_table(300, "binary")
    stack = nf.SuperLearnerClassifier([LinearSVC()]).fit(X, y)
    best = log_loss(y, LogisticRegression().fit(X, y).predict_proba(X))
    assert log_loss(y, stack.predict_proba(X)) == pytest.approx(best, abs=0.02)


def test_an_estimator_blender_gets_the_pass_through_columns():
    X, y = numeric_table(300)
    stack = nf.SuperLearnerRegressor(
        {"a": DummyRegressor()}, blender=LinearRegression(), passthrough=["a", "late"]
    ).fit(X, y)
    assert stack.blender_.feature_names_in_.tolist() == ["a_2", "a", "late"]
    assert stack.blender_.coef_[1:] == pytest.approx([1, 1], abs=0.2)
    assert stack.score(X, y) > 0.5


def test_a_grid_shares_the_folds():
    X, y = raw_table()
    candidates = nf.grid(nf.chain(nf.Treatment(), Spy()), {"spy__alpha": [1, 1e6]})
    fits = spied()
    stack = nf.SuperLearnerRegressor({"ridge": candidates}, blender="best").fit(X, y)
    assert stack.weights_ == {"ridge(alpha=1)": 1, "ridge(alpha=1000000.0)": 0}
    assert len(fits) == 12


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_the_default_library_takes_raw_tables(task):
    X, y = raw_table(300, task)
    X = X.assign(b=X["b"].mask(X.index % 7 == 0), day=pd.date_range("2024", periods=300))
    stack = nf.SuperLearnerRegressor() if task == "regression" else nf.SuperLearnerClassifier()
    assert stack.set_params(cv=3).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.5
    trees = ["booster", "crossed_booster", "forest"]
    assert list(stack.weights_) == ["linear", *trees, "network", "muon_network"]


def test_the_booster_stops_on_whole_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(2000) // 10
    X, y = rng.normal(size=(200, 3))[groups], rng.normal(size=200)[groups]
    X += rng.normal(scale=1e-3, size=X.shape)  # or the rows would be found to be copies
    careless = nf.BoosterRegressor(random_state=0).fit(X[:600], y[:600])
    careful = nf.BoosterRegressor(random_state=0).fit(X, y, groups=groups)
    assert careful.model_.rounds < 50 < careless.model_.rounds


def test_equal_weights_and_an_empty_column_cost_the_booster_nothing():
    X, y = make_friedman1(3000, noise=1, random_state=0)
    X[:, -1] = np.nan
    scores = [
        nf.BoosterRegressor(random_state=0).fit(X[:2000], y[:2000], w).score(X[2000:], y[2000:])
        for w in (None, np.ones(2000))
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blender": "mean"}, "'calibrated'"),
        ({"passthrough": True}, "needs a blender that is an estimator"),
        ({"passthrough": ["z"], "blender": Ridge()}, "passthrough names columns that X lacks"),
        ({"members": {"c": LogisticRegression()}}, "'c' is a classifier"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nf.SuperLearnerRegressor([Ridge()]).set_params(**options).fit(*numeric_table())
