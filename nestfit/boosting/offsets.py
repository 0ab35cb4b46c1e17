"""Fitting a learner to what a base score leaves unexplained.

The base and the increment are on the link scale: one column for regression, and a centred log
probability for each class.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from nestfit.data import tables
from nestfit.data.names import safe_names
from nestfit.data.outcome import Outcome
from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.engine.learners import fit_predictor
from nestfit.engine.libraries import library_of, ready_copy
from nestfit.engine.outputs import prediction_of
from nestfit.engine.stages import role_of
from nestfit.stacking.losses import LOG_LOSS

# Each library's keyword for an offset, and the parameter that names its loss.
NATIVE = {
    "lightgbm": ("init_score", "objective"),
    "xgboost": ("base_margin", "objective"),
    "catboost": ("baseline", "loss_function"),
}
# The losses whose raw score is the prediction, the logit or the softmax's argument.
PLAIN_LOSSES = (
    *(None, "regression", "l2", "binary", "multiclass"),
    *("reg:squarederror", "binary:logistic", "multi:softprob"),
    *("RMSE", "Logloss", "MultiClass"),
)
LEAST_VARIANCE = 1e-3  # bounds the working response where the base is nearly sure
SIGNS = np.array([0, 1])


@dataclass(frozen=True)
class Offset:
    """Fitted learners that predict the increment. They also get the base score as columns."""

    models: list[Any]
    native: str | None = None
    signs: bool = False  # whether the models are classifiers of the working response's sign

    def increment(self, X: Table, base: np.ndarray) -> np.ndarray:
        X, margin = _with_base(X, base), _margin(base)
        if self.native:
            step = _raw_score(self.models[0], self.native, X, margin).reshape(margin.shape)
        else:
            step = np.column_stack([_working_score(model, X, self.signs) for model in self.models])
        if base.shape[1] == 2:
            return np.hstack([-step, step]) / 2
        return step if base.shape[1] == 1 else step - step.mean(axis=1, keepdims=True)


def fit_offset(learner: Any, X: Table, sample: Sample, seed: int, base: np.ndarray) -> Offset:
    if sample.weight is not None:
        weighty = np.flatnonzero(sample.weight)
        X, sample, base = tables.take(X, weighty), sample.take(weighty), base[weighty]
    X, y = _with_base(X, base), sample.outcome
    library = _native_library(learner, y)
    if library:
        margin = _margin(base)
        offset = {NATIVE[library][0]: margin[:, 0] if margin.shape[1] == 1 else margin}
        model = ready_copy(learner, seed).fit(X, y.values, sample_weight=sample.weight, **offset)
        return Offset([model], library)
    signs = y.classes is not None and role_of(learner) != "regressor"
    if y.classes is None:
        problems = [replace(sample, y=Outcome(y.values - base[:, 0]))]
    else:
        columns = zip(y.matrix.T, special.softmax(base, axis=1).T, strict=True)
        problems = [_working_problem(signs, sample, hit, p) for hit, p in columns]
        problems = problems[1:] if len(problems) == 2 else problems
    return Offset([fit_predictor(learner, X, problem, seed) for problem in problems], signs=signs)


def _working_problem(signs: bool, sample: Sample, hit: np.ndarray, p: np.ndarray) -> Sample:
    """One Newton step for one class, as in LogitBoost (Friedman, Hastie and Tibshirani 2000).

    A regressor fits the working response (y - p) / (p (1 - p)) with weight p (1 - p). A classifier
    fits its sign, with that weight times its size, and then its logit is the increment (Fithian
    and Hastie 2014).
    """
    if signs:
        y, factor = Outcome(hit.astype(int), SIGNS), np.abs(hit - p) + LOG_LOSS.floor
    else:
        factor = np.maximum(p * (1 - p), LEAST_VARIANCE)
        y = Outcome((hit - p) / factor)
    return replace(sample, y=y).reweighted(factor / np.average(factor, weights=sample.weight))


def _working_score(model: Any, X: Table, signs: bool) -> np.ndarray:
    if signs:
        return _margin(LOG_LOSS.link(prediction_of(model, X, SIGNS)))
    return prediction_of(model, X, None)


def _native_library(learner: Any, y: Outcome) -> str | None:
    library = library_of(learner)
    if library is None or learner.get_params().get(NATIVE[library][1]) not in PLAIN_LOSSES:
        return None
    if y.classes is None:
        return library
    every_class = len(y.present) == len(y.classes)
    return library if role_of(learner) == "classifier" and every_class else None


def _raw_score(model: Any, library: str, X: Table, margin: np.ndarray) -> np.ndarray:
    """The trees' sum alone. Only XGBoost would add something: its intercept, lacking a margin."""
    if library == "lightgbm":
        return model.predict(X, raw_score=True)
    if library == "xgboost":
        zero = np.zeros(margin.shape if margin.shape[1] > 1 else len(margin))
        return model.predict(X, output_margin=True, base_margin=zero)
    return model.predict(X, prediction_type="RawFormulaVal")


def _margin(base: np.ndarray) -> np.ndarray:
    """Two classes have one score, the logit."""
    return base[:, 1:] - base[:, :1] if base.shape[1] == 2 else base


def _with_base(X: Table, base: np.ndarray) -> Table:
    margin = _margin(base)
    names = safe_names(["trunk_score"] * margin.shape[1], tables.column_names(X))
    return tables.beside([X, tables.like(X, margin, names)])
