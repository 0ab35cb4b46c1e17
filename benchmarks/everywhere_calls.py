"""The calls that `everywhere.py` times, each with its nearest peer's way to do the same work."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection as selection
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.feature_selection import SelectFpr, f_classif, f_regression
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.utils import _safe_indexing

import nestfit as nf

Calls = dict[str, tuple[Callable, Callable | None]]  # a call may need those before it


class Case:
    """X has numbers, T has text, and E has a late column."""

    def __init__(self, shape: tuple[int, int, int], convert: Callable) -> None:
        rows, width, classes = shape
        rng = np.random.default_rng(1)
        X = pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x")
        y = X.iloc[:, :4].sum(axis=1).to_numpy() + rng.normal(size=rows)
        text = "level " + (X * 20).round().astype(int).astype(str)
        new = pd.DataFrame({c: np.roll(text[c], j) for j, c in enumerate(text)})
        late = X.assign(x0=X["x0"].mask(X.index < 0.8 * rows))
        self.X, self.T, self.T_new, self.E = map(convert, (X, text, new, late))
        self.y = pd.qcut(y, classes, labels=False) if classes else y
        self.classify = classes > 0
        self.learner = GaussianNB() if classes else Ridge()
        self.setting = "var_smoothing" if classes else "alpha"
        self.method = "predict_proba" if classes else "predict"

    def kind(self, classifier: type, regressor: type) -> type:
        return classifier if self.classify else regressor

    def fit_and_predict(self, name: str, ours: Any, peer: Any, X: Any, new: Any) -> Calls:
        fitted = cache(lambda: clone(peer).fit(X, self.y))
        return {
            f"{name}, fit": (lambda: ours.fit(X, self.y), lambda: clone(peer).fit(X, self.y)),
            f"{name}, predict": (
                lambda: ours.predict(new),
                lambda: fitted().predict(new),
            ),
        }


def calls(shape: tuple[int, int, int], convert: Callable) -> Calls:
    case = Case(shape, convert)
    return preparation(case) | engine(case) | stacking(case) | boosting(case)


def preparation(case: Case) -> Calls:
    X, T, new, y = case.X, case.T, case.T_new, case.y
    impact, encoder = nf.Treatment(["impact"]), TargetEncoder()
    selector = SelectFpr(f_classif if case.classify else f_regression)
    return {
        "Treatment.fit_transform": (
            lambda: impact.fit_transform(T, y),
            lambda: encoder.fit_transform(T, y),
        ),
        "Treatment.transform": (lambda: impact.transform(new), lambda: encoder.transform(new)),
        "count_new_levels": (lambda: impact.count_new_levels(new), None),
        "to_json, from_json": (lambda: nf.Treatment.from_json(impact.to_json()), None),
        "to_sql": (lambda: impact.to_sql("t"), None),
        **numeric_step(nf.SelectSignificant(), selector, X, y),
        **numeric_step(nf.YAwarePCA(3), make_pipeline(StandardScaler(), PCA(3)), X, y),
    }


def numeric_step(ours: Any, peer: Any, X: Any, y: np.ndarray) -> Calls:
    def their_cross_frame() -> None:
        for train, held in selection.KFold().split(X):
            clone(peer).fit(_safe_indexing(X, train), y[train]).transform(_safe_indexing(X, held))
        peer.fit(X, y)

    name = type(ours).__name__
    return {
        f"{name}.fit": (lambda: ours.fit(X, y), lambda: peer.fit(X, y)),
        f"{name}.fit_transform": (lambda: ours.fit_transform(X, y), their_cross_frame),
        f"{name}.transform": (lambda: ours.transform(X), lambda: peer.transform(X)),
    }


def engine(case: Case) -> Calls:
    X, y, learner, method = case.X, case.y, case.learner, case.method
    time = np.arange(len(y))
    crossed = cache(lambda: nf.cross_frame(learner, X, y))
    alone = cache(lambda: make_pipeline(clone(learner)).fit(X, y))
    mean = nf.stage(lambda X, y: y.mean(), lambda model, X: np.full(len(X), model))
    split = nf.chain(nf.holdout(StandardScaler()), learner)

    def their_cross_frame() -> None:
        selection.cross_val_predict(learner, X, y, method=method)
        clone(learner).fit(X, y)

    def their_folds_in_time() -> None:
        for train, held in selection.TimeSeriesSplit().split(X):
            fitted = clone(learner).fit(_safe_indexing(X, train), y[train])
            getattr(fitted, method)(_safe_indexing(X, held))
        clone(learner).fit(X, y)

    def their_holdout() -> None:
        first, rest, _, y_rest = selection.train_test_split(X, y, train_size=0.3)
        clone(learner).fit(StandardScaler().fit(first).transform(rest), y_rest)

    treated = nf.chain(nf.Treatment(["impact"]), learner), make_pipeline(TargetEncoder(), learner)
    scaled = nf.chain(StandardScaler(), learner), make_pipeline(StandardScaler(), learner)
    return {
        "fit_model, apply_model": (
            lambda: nf.apply_model(nf.fit_model(learner, X, y), X),
            lambda: getattr(clone(make_pipeline(learner)).fit(X, y), method)(X),
        ),
        "cross_frame": (lambda: nf.cross_frame(learner, X, y), their_cross_frame),
        "cross_frame, TimeFolds": (
            lambda: nf.cross_frame(learner, X, y, cv=nf.TimeFolds(), time=time),
            their_folds_in_time,
        ),
        "cross_frame, stage": (lambda: nf.cross_frame(mean, X, y), None),
        "CrossFrame.transform": (
            lambda: crossed().transform(X),
            lambda: getattr(alone(), method)(X),
        ),
        **case.fit_and_predict("chain with Treatment", *map(clone, treated), case.T, case.T_new),
        **case.fit_and_predict("chain with a scaler", *map(clone, scaled), X, X),
        "chain with holdout, fit": (lambda: split.fit(X, y), their_holdout),
    }


def stacking(case: Case) -> Calls:
    X, y, learner = case.X, case.y, case.learner
    members = [("a", learner), ("b", clone(learner).set_params(**{case.setting: 0.5}))]
    kind = case.kind(nf.SuperLearnerClassifier, nf.SuperLearnerRegressor)
    stack, their_stack = kind(members), case.kind(StackingClassifier, StackingRegressor)(members)
    scoring = ["neg_log_loss", "accuracy"] if case.classify else ["neg_mean_squared_error", "r2"]
    metrics = ["log_loss", "accuracy"] if case.classify else ["mse", "r2"]
    report = cache(lambda: nf.evaluate(stack, X, y, metrics=metrics))
    settings = {case.setting: [0.01, 0.1, 0.5]}
    tuned = kind([nf.grid(learner, settings)], blender="best")
    search = selection.GridSearchCV(learner, settings, scoring=scoring[0])
    booster = case.kind(nf.BoosterClassifier, nf.BoosterRegressor)(learning_rate=0.5)

    @cache
    def their_booster() -> Any:
        """With the same settings, and as many rounds."""
        own = booster.model_
        return clone(own).set_params(max_iter=own.n_iter_, n_iter_no_change=own.n_iter_)

    def their_evaluation() -> None:
        for model in (their_stack, *dict(members).values()):
            selection.cross_validate(model, X, y, scoring=scoring)
        their_stack.fit(X, y)
        for model in (their_stack, *their_stack.estimators_):
            getattr(model, case.method)(X)

    return {
        **case.fit_and_predict("super learner", stack, their_stack, X, X),
        "grid": (lambda: tuned.fit(X, y), lambda: search.fit(X, y)),
        "booster, fit": (lambda: booster.fit(X, y), lambda: their_booster().fit(X, y)),
        "booster, predict": (lambda: booster.predict(X), lambda: their_booster().predict(X)),
        "evaluate": (lambda: nf.evaluate(stack, X, y, metrics=metrics), their_evaluation),
        "Report.to_html": (lambda: report().to_html(), None),
        "audit": (lambda: nf.audit(make_pipeline(StandardScaler(), learner), X, y), None),
    }


def boosting(case: Case) -> Calls:
    X, y, learner = case.X, case.y, case.learner
    model = case.kind(nf.DatasetBoostClassifier, nf.DatasetBoostRegressor)(learner, learner)
    scores = cache(lambda: getattr(clone(learner).fit(X, y), case.method)(X))
    study = {"old_fractions": [0.8], "drift": False, "repeats": 1}
    return {
        "find_eras": (lambda: nf.find_eras(case.E), None),
        "adaboost_weights": (lambda: nf.adaboost_weights(y, scores()), None),
        "dataset boosting, fit": (lambda: model.fit(case.E, y), None),
        "dataset boosting, predict": (lambda: model.predict(X), None),
        "transfer_study": (lambda: nf.transfer_study(model, X, y, **study), None),
    }
