"""What particular learning libraries need."""

import os
from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import has_fit_parameter

from nestfit.data.tables import Table


def library_of(estimator: Any) -> str | None:
    """Which boosting library an estimator comes from, found without importing any."""
    packages = {base.__module__.partition(".")[0] for base in type(estimator).__mro__}
    return next(iter(packages & {"lightgbm", "xgboost", "catboost"}), None)


def _is_bare(estimator: Any) -> bool:
    """Whether it holds only scalars, and so no estimator. `get_params` is far slower to ask."""
    return {type(None), bool, int, float, str}.issuperset(map(type, vars(estimator).values()))


def estimators_in(estimator: Any) -> dict[str, Any]:
    """The estimator, under "", and all that a fit of it may fit, each under its path."""
    found = {"": estimator}
    if not hasattr(estimator, "get_params") or _is_bare(estimator):
        return found
    found |= {path: v for path, v in estimator.get_params(deep=True).items() if _is_estimator(v)}
    for path, part in list(found.items()):
        prefix = path and f"{path}__"
        if isinstance(part, FrozenEstimator):
            del found[f"{prefix}estimator"]
        for name, candidate in candidates(part):
            for own, inner in estimators_in(candidate).items():
                found[f"{prefix}{name}{own and '__'}{own}"] = inner
    return found


def _is_estimator(thing: Any) -> bool:
    return hasattr(thing, "get_params") and not isinstance(thing, type)


def candidates(search: Any) -> Iterator[tuple[str, Any]]:
    """The estimators among the settings that a search tries, each with a name."""
    grids = vars(search).get("param_grid") or vars(search).get("param_distributions") or []
    settings = [
        (key, value)
        for grid in ([grids] if isinstance(grids, Mapping) else grids)
        for key, values in grid.items()
        for value in (values if isinstance(values, list | tuple) else ())
        if _is_estimator(value)
    ]
    return ((f"{key}[{j}]", value) for j, (key, value) in enumerate(settings))


def unfitted(estimator: Any) -> Any:
    """As `clone`, which refuses a CatBoost model that has a list among its parameters."""
    if library_of(estimator) == "catboost":
        return _adapted(type(estimator)(**estimator.get_params()))
    if _is_bare(estimator):
        fresh = not any("_" in (name[0], name[-1]) for name in vars(estimator))
        own = type(estimator).__module__.startswith("sklearn.")
        return copy(estimator) if fresh and own else clone(estimator)  # a tenth of the time
    parts = estimators_in(estimator).values()
    foreign = {id(part): unfitted(part) for part in parts if library_of(part) == "catboost"}
    return clone(deepcopy(estimator, foreign) if foreign else estimator)


def _adapted(catboost: Any) -> Any:
    """Lend a CatBoost model the two methods that it needs inside scikit-learn's estimators."""
    catboost.__sklearn_clone__ = partial(unfitted, catboost)
    catboost.get_metadata_routing = partial(_asks_for_weights, type(catboost).__name__)
    return catboost


def _asks_for_weights(owner: str) -> MetadataRequest:
    request = MetadataRequest(owner=owner)
    request.fit.add_request(param="sample_weight", alias=True)
    request.score.add_request(param="sample_weight", alias=False)  # its `score` takes none
    return request


def ready_copy(estimator: Any, seed: int) -> Any:
    """An unfitted copy, seeded where the user gave no seed, and with its defaults spelled out."""
    model = unfitted(estimator)
    # joblib limits its workers' threads through this variable, which these two libraries ignore.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    for part in estimators_in(model).values():
        library = library_of(part)
        params = part.get_params(deep=False) if library else vars(part)
        if params.get("random_state", 0) is None and params.get("seed") is None:
            part.random_state, seed = seed, (seed + 1) % 2**32
        if library == "lightgbm" and threads and params["n_jobs"] is None:
            part.set_params(n_jobs=0)  # OpenMP's own choice
        if library == "catboost" and threads.isdigit() and "thread_count" not in params:
            part.set_params(thread_count=int(threads))
        if params.get("decision_function_shape") == "ovo":
            part.decision_function_shape = "ovr"  # a column for each class, and not for each pair
        if params.get("final_estimator", 0) is None or params.get("regressor", 0) is None:
            _spell_out_learner(part)
    return model


def _spell_out_learner(part: Any) -> None:
    from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV  # slow to import

    if type(part).__name__ == "TransformedTargetRegressor":
        part.regressor = LinearRegression()
    elif hasattr(part, "passthrough"):
        part.final_estimator = LogisticRegression() if is_classifier(part) else RidgeCV()


class _Wrapper(BaseEstimator):
    """Stands in for an estimator, which it fits in place."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "estimator":
            raise AttributeError(name)
        return getattr(self.estimator, name)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")


class NumberedClasses(_Wrapper):
    """Gives XGBoost the labels 0, 1, 2, ..., which are the only ones that it takes."""

    def fit(self, X: Table, y: np.ndarray, **keywords: Any) -> Self:
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self.estimator.fit(X, numbers, **keywords)
        return self

    def predict(self, X: Table) -> np.ndarray:
        return self.classes_[self.estimator.predict(X)]

    score = ClassifierMixin.score


class LastLearner(_Wrapper):
    """scikit-learn's stacks hand their last learner all that was meant for their members."""

    def fit(self, X: Table, y: np.ndarray, **given: Any) -> Self:
        def takes(name: str) -> bool:
            return name == "sample_weight" or has_fit_parameter(self.estimator, name)

        self.estimator.fit(X, y, **{name: v for name, v in given.items() if takes(name)})
        return self
