"""What particular learning libraries need."""

import os
from copy import copy as shallow_copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from nestfit.data.tables import Table


def library_of(estimator: Any) -> str | None:
    """Which boosting library an estimator comes from, found without importing any."""
    packages = {base.__module__.partition(".")[0] for base in type(estimator).__mro__}
    return next(iter(packages & {"lightgbm", "xgboost", "catboost"}), None)


def _may_hold_estimators(estimator: Any) -> bool:
    """False only if it surely holds none. This is far quicker to ask than `get_params`."""
    return not {type(None), bool, int, float, str}.issuperset(map(type, vars(estimator).values()))


def estimators_in(estimator: Any) -> dict[str, Any]:
    """The estimator, under "", and each one inside it, under its path for `set_params`."""
    deep = hasattr(estimator, "get_params") and _may_hold_estimators(estimator)
    params = estimator.get_params(deep=True) if deep else {}
    return {"": estimator} | {
        path: part
        for path, part in params.items()
        if hasattr(part, "get_params") and not isinstance(part, type)
    }


def _unfitted(estimator: Any) -> Any:
    if library_of(estimator) == "catboost":  # it copies list parameters, which `clone` refuses
        return type(estimator)(**estimator.get_params())
    state = vars(estimator)
    bare = not (_may_hold_estimators(estimator) or any("_" in (k[0], k[-1]) for k in state))
    if bare and type(estimator).__module__.startswith("sklearn."):
        return shallow_copy(estimator)  # the same as a clone, in a tenth of the time
    return clone(estimator)


def ready_copy(estimator: Any, seed: int) -> Any:
    """An unfitted copy, seeded where the user gave no seed."""
    copy = _unfitted(estimator)
    if copy is estimator:  # frozen
        return copy
    # joblib limits its workers' threads through this variable, which these two libraries ignore.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    for part in estimators_in(copy).values():
        library = library_of(part)
        params = part.get_params(deep=False) if library else vars(part)
        if params.get("random_state", 0) is None and params.get("seed") is None:
            part.random_state = seed
        if library == "lightgbm" and threads and params["n_jobs"] is None:
            part.set_params(n_jobs=0)  # OpenMP's own choice
        if library == "catboost" and threads.isdigit() and "thread_count" not in params:
            part.set_params(thread_count=int(threads))
    return copy


class NumberedClasses(ClassifierMixin, BaseEstimator):
    """Gives XGBoost the labels 0, 1, 2, ..., which are the only ones that it takes."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Table, y: np.ndarray, **keywords: Any) -> Self:
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self.estimator_ = clone(self.estimator).fit(X, numbers, **keywords)
        return self

    def predict_proba(self, X: Table) -> np.ndarray:
        return self.estimator_.predict_proba(X)

    def predict(self, X: Table) -> np.ndarray:
        return self.classes_[self.estimator_.predict(X)]
