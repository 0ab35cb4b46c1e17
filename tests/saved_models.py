"""Small fitted models that between them have every kind of part that `nf.save` writes."""

import io
import warnings
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
from sklearn.frozen import FrozenEstimator

import nestfit as nf
from nestfit.boosting.estimators import Baseline
from nestfit.models.crosses import ArithmeticCrosses, CrossedTrees
from nestfit.models.forest import ExtraTrees
from nestfit.models.glm import Kernel, Lasso, Linear
from nestfit.models.libraries import LIBRARIES, MEMBERS
from nestfit.models.network import Network
from nestfit.models.trees import Trees
from nestfit.stacking.forecasters import Forecaster

WORDS = ["late", "parcel", "broken", "fine", "thanks", "refund", "box", "quick", "never", "again"]


def table(n=80, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": rng.normal(size=n).round(2) * (1 + 2 * seed),
            "years": rng.uniform(0.5, 2, n).round(2),
            "shop": rng.choice(["Köln", "Oslo", "東京", None], n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n) * 3**seed, unit="D"),
            "note": [" ".join(rng.choice(WORDS, 9)) for _ in range(n)],
            "late": np.where(np.arange(n) < n / 2, np.nan, rng.normal(size=n).round(2)),
        }
    )


def outcome(X):
    noise = np.random.default_rng(0).normal(size=len(X))
    signal = X["size"] + (X["shop"] == "Oslo") + X["late"].fillna(0) + X["note"].str.count("broken")
    return (signal + np.arange(len(X)) / 40 + noise / 2).to_numpy()


def outputs(model, X):
    """All that the model gives for these rows. Some can give no intervals."""
    X = X[list(model.feature_names_in_)]
    methods = ["predict", "predict_proba", "predict_interval", "transform"]
    found = {}
    for name in (name for name in methods if hasattr(model, name)):
        try:
            found[name] = np.asarray(getattr(model, name)(X))
        except ValueError:
            if name != "predict_interval":
                raise
    return found


X = table()
y = outcome(X)
PLAIN, NUMBERS = X.drop(columns="note"), X[["size", "years", "late"]]
counts = np.random.default_rng(0).poisson(np.exp(y / 2) * X["years"])
grades = pd.Series(pd.qcut(y, 3, labels=["low", "mid", "high"]))


def quick_booster(classify=False, **options):
    return (nf.BoosterClassifier if classify else nf.BoosterRegressor)(0.5, **options)


def frozen_trunk():
    trunk = FrozenEstimator(quick_booster().fit(NUMBERS[:40][["size", "years"]], y[:40]))
    model = nf.DatasetBoostRegressor(trunk, quick_booster(), learning_rate=1, combine="average")
    return model.fit(NUMBERS[40:], y[40:])


def imputed():
    """The default parts, with lines in place of the members, to keep the file small."""
    with patch.dict(MEMBERS, dict.fromkeys(MEMBERS, lambda size: Linear())):
        return nf.DatasetBoostRegressor(all_rows=quick_booster(), cv=2).fit(NUMBERS, y)


def absent_class():
    labels = np.where(np.arange(len(y)) < 15, 2, y > 2)
    model = nf.DatasetBoostClassifier(quick_booster(True), quick_booster(True), cv=2)
    return model.fit(NUMBERS, labels, era=np.arange(len(y)) >= 30)


def preparations():
    steps = nf.holdout(nf.Treatment()), nf.SelectSignificant(0.5), nf.YAwarePCA()
    members = {"trees": nf.grid(quick_booster(), {"max_leaf_nodes": [2, 4]})}
    stack = nf.SuperLearnerRegressor(
        members, blender=quick_booster(), passthrough=True, loss=nf.Quantile(0.7), refit=False
    )
    return nf.chain(*steps, stack, cv=2).fit(PLAIN, y)


def panel():
    """Shops that each drift their own way, week by week."""
    shop, week = np.divmod(np.arange(240), 12)
    day = pd.Timestamp("2023-10-01") + pd.to_timedelta(7 * week, unit="D")
    rows = table(240).assign(shop=[f"s{k}" for k in shop], day=day)
    sales = week * (1 + np.sin(shop)) + rows["size"]
    return nf.SuperLearnerRegressor(["linear"]).fit(rows[["shop", "day", "size"]], sales)


@contextmanager
def linear_library():
    """A default library that leaves work for a second level, even on a small table."""
    only_linear = patch.dict(LIBRARIES, {None: lambda size: {"linear": Linear(2)}})
    with only_linear, patch("nestfit.stacking.library.SECOND_LEVEL_ROWS", 0):
        yield


def second_level():
    rows = table(240)[["size", "years"]]
    with linear_library():
        model = nf.SuperLearnerClassifier(cv=2).fit(rows, rows["size"] * (rows["years"] - 1.25) > 0)
    assert model.second_level_rounds_
    return model


def baseline():
    model = nf.DatasetBoostRegressor(quick_booster(), quick_booster(), cv=2)
    return Baseline(model, "new rows only").fit(NUMBERS, y)


# Each of these is kept as a file, so they are small.
CASES = {
    "treatment": lambda: nf.Treatment(text=["note"]).fit(X, y),
    "booster": lambda: quick_booster(loss="absolute_error").fit(pl.from_pandas(PLAIN), y),
    "classes": lambda: nf.SuperLearnerClassifier([Network((3,)), Kernel(4)], cv=2).fit(
        NUMBERS, grades
    ),
    "forest": lambda: nf.SuperLearnerRegressor([ExtraTrees(2)], cv=2).fit(NUMBERS, y),
    "lasso": lambda: nf.SuperLearnerRegressor([Lasso()], cv=2).fit(NUMBERS, y),
    "crossed_trees": lambda: nf.SuperLearnerClassifier([CrossedTrees(0.5, max_rounds=3)], cv=2).fit(
        NUMBERS, X["size"] * X["years"] > X["late"].fillna(0)
    ),
    "crosses": lambda: ArithmeticCrosses().fit(NUMBERS, X["size"] * X["years"]),
    "rates": lambda: nf.SuperLearnerRegressor("fast", exposure="years", cv=2).fit(NUMBERS, counts),
    "panel": panel,
    "one_row": lambda: nf.DatasetBoostRegressor(quick_booster(), quick_booster()).fit(
        X[["size"]][:1], y[:1]
    ),
    "trend": lambda: nf.SuperLearnerRegressor(
        [Forecaster(Trees(0.5, max_rounds=3), "trend")], cv=nf.TimeFolds(2, gap="2D")
    ).fit(NUMBERS, y, time=X["day"]),
    "preparations": preparations,
    "two_levels": lambda: nf.chain(quick_booster(True), quick_booster(True), cv=2).fit(
        NUMBERS, y > 2
    ),
    "boosted": lambda: nf.DatasetBoostRegressor(quick_booster(), quick_booster(), cv=2).fit(
        NUMBERS, y
    ),
    "imputed": imputed,
    "frozen_trunk": frozen_trunk,
    "absent_class": absent_class,
    "baseline": baseline,
    "second_level": second_level,
}
DEFAULTS = {
    "default_stack": lambda: nf.SuperLearnerRegressor(cv=2).fit(X, y),
    "default_classifier": lambda: nf.SuperLearnerClassifier(cv=2).fit(PLAIN, grades),
    "default_in_time": lambda: nf.SuperLearnerRegressor(cv=nf.TimeFolds(2, gap="2D")).fit(
        PLAIN, y, time="day"
    ),
    "default_boosted": lambda: nf.DatasetBoostRegressor(cv=2).fit(NUMBERS, y),
}


@cache
def fitted(name):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of so few rows
        return (CASES | DEFAULTS)[name]()


def saved(model):
    nf.save(model, file := io.BytesIO())
    return file.getvalue()
