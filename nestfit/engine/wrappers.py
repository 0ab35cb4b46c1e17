"""Stand-ins for estimators whose `fit` cannot take what it would be given."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from nestfit.data.tables import Table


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
