"""One adapter for each library of learners, which owns all that is known about that library.

Importing an adapter does not import its library, so none of them need be installed. To add a
library, subclass `ScikitLearn` or `Boosting` in a new file, and list it in `BY_PACKAGE`.
"""

from typing import Any

from nestfit.learners.adapters.base import Adapter
from nestfit.learners.adapters.catboost import CatBoost
from nestfit.learners.adapters.category_encoders import CategoryEncoders
from nestfit.learners.adapters.functions import Functions, is_function_pair
from nestfit.learners.adapters.glum import Glum
from nestfit.learners.adapters.lightgbm import LightGBM
from nestfit.learners.adapters.scikit_learn import ScikitLearn
from nestfit.learners.adapters.xgboost import XGBoost

BY_PACKAGE: dict[str, type[Adapter]] = {
    "category_encoders": CategoryEncoders,
    "lightgbm": LightGBM,
    "xgboost": XGBoost,
    "catboost": CatBoost,
    "glum": Glum,
}
# Parameters that tie an estimator to the columns that it was written for.
COLUMN_PARAMETERS = {
    *("transformers", "new_features", "cat_features", "text_features", "categorical_feature"),
    *(name for adapter in BY_PACKAGE.values() for name in adapter.by_column),
}


def adapter_of(learner: Any) -> Adapter:
    """Return the adapter of the library that the learner's class, or a base of it, comes from."""
    if is_function_pair(learner):
        return Functions(learner)
    packages = (base.__module__.partition(".")[0] for base in type(learner).__mro__)
    return next((BY_PACKAGE[name] for name in packages if name in BY_PACKAGE), ScikitLearn)(learner)


def refers_to_columns(estimator: Any) -> bool:
    """Whether one of the estimator's own parameters names columns, or has an entry for each."""
    params = estimator.get_params(deep=False)
    return any(str(params.get(name)) not in ("None", "from_dtype") for name in COLUMN_PARAMETERS)
