"""The dataset-boosting classifier and regressor."""

from contextlib import suppress
from typing import Any, ClassVar, Self

from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from nestfit.boosting.method import calibrate
from nestfit.boosting.setup import (
    default_learner,
    predicts_otherwise,
    setup_of,
)
from nestfit.boosting.simpler import boost_or_simpler
from nestfit.engine.composite import (
    Composite,
    Regressor,
    Unstored,
    share_input_tags,
    share_role_tags,
)
from nestfit.engine.planned import Fit
from nestfit.engine.scope import Scope
from nestfit.exceptions import TooFewRowsError
from nestfit.learners.preparation import ROW_METADATA
from nestfit.stacking.intervals import HasIntervals

BASELINES = ("all rows", "new rows only", "trunk only")


class DatasetBoost(Composite):
    """What `DatasetBoostClassifier` and `DatasetBoostRegressor` share."""

    __metadata_request__fit: ClassVar = {**ROW_METADATA, "era": True}

    trunk_scores_ = Unstored()
    branch_weights_ = Unstored()

    def __init__(
        self,
        trunk: Any = None,
        branch: Any = None,
        *,
        new_features: Any = "auto",
        method: str = "auto",
        learning_rate: float | str = "auto",
        combine: float | str = "auto",
        trunk_rows: str = "auto",
        all_rows: Any = None,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
    ) -> None:
        self.trunk = trunk
        self.branch = branch
        self.new_features = new_features
        self.method = method
        self.learning_rate = learning_rate
        self.combine = combine
        self.trunk_rows = trunk_rows
        self.all_rows = all_rows
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        era: Any = None,
    ) -> Self:
        """Fit on old and new rows together. `era` names each row's era, rising from old to new."""
        metadata = {"sample_weight": sample_weight, "groups": groups, "time": time, "era": era}
        return self._fit(self._scope(X, y, **metadata))

    def plan(self, scope: Scope) -> Fit:
        setup = setup_of(self, scope)
        return boost_or_simpler(setup, scope).with_attributes(new_features_=setup.new_features)

    def __sklearn_tags__(self) -> Tags:
        default = default_learner(isinstance(self, ClassifierMixin))
        learners = [default if part is None else part for part in (self.trunk, self.branch)]
        return share_input_tags(super().__sklearn_tags__(), learners)


class DatasetBoostClassifier(ClassifierMixin, DatasetBoost):
    """A classifier for tables whose old rows lack some columns, or are of a more general kind.

    A trunk learns from the old rows and columns. Branches on the new rows add what it cannot know.

    Parameters
    ----------
    trunk, branch : stage, optional
        By default the default super learner, and a booster for the adaboost branch. The branch must
        take weights. Wrap a trunk that is fitted already in scikit-learn's `FrozenEstimator`.
    new_features : "auto", list of columns, or list of lists for several eras
        The columns that came late. A row is new if it has any of them, or as `era` says.
    method : {"auto", "adaboost", "offset"}
        "adaboost" weights the branch's rows by the trunk's errors. "offset" starts the branch
        from the trunk's score. "auto" blends both with models of all rows and of the new rows, and
        with a control variate: the trunk, plus what the new columns add on the new rows. With the
        default learners, its offset branch also learns from old rows with "imputed" new columns.
    learning_rate : "auto" or float
        Of the adaboost weights. "auto" is 0.25 beside an offset branch, and otherwise chooses 0.25
        or 1 out of fold.
    combine : "auto", "average" or float
        "auto" learns the mix out of fold. A number is the adaboost branch's share of a plain
        average with the trunk, and "average" is 0.5.
    trunk_rows : {"auto", "all", "old"}
        "auto" is "old" in the blend of all parts, if those rows are enough for a model of every
        class, and otherwise "all".
    all_rows : stage, optional
        The learner for the models of all rows and of the new rows. By default the trunk's.
    cv : int, splitter or fold labels, optional
        Folds of the new rows. By default the enclosing plan or 5 folds, and 3 if each fold needs a
        trunk of its own.
    random_state, n_jobs, memory : as in `Chain`

    Attributes
    ----------
    summary_ : table
        Each part's share of the model, its weight and its out-of-fold loss.
    new_features_ : list of lists
    trunk_, branch_ : the fitted trunk, and the fitted adaboost branch
    trunk_scores_ : ndarray
        For each new row, the trunk's out-of-fold prediction: of the second class if there are two.
    branch_weights_ : ndarray
        For each new row, its weight in the adaboost branch. With `trunk_scores_` it reveals the
        outcomes, so a pickle or a copy of the model has neither.
    learning_rate_ : float

    Examples
    --------
    >>> import numpy as np, pandas as pd, nestfit as nf
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["size", "rating"])
    >>> y = X["size"] + X["rating"] > 0
    >>> X.loc[:399, "rating"] = None
    >>> model = nf.DatasetBoostClassifier(LogisticRegression(), LogisticRegression()).fit(X, y)
    >>> model.new_features_
    [['rating']]
    >>> model.predict(pd.DataFrame({"size": [1, 1], "rating": [-2, None]}))
    array([False,  True])
    """


class DatasetBoostRegressor(HasIntervals, Regressor, DatasetBoost):
    """A regressor for tables whose old rows lack some columns, or are of a more general kind.

    A trunk learns from the old rows and columns. Branches on the new rows add what it cannot know.

    Parameters
    ----------
    trunk, branch : stage, optional
        By default the default super learner, and a booster for the adaboost branch. The branch must
        take weights. Wrap a trunk that is fitted already in scikit-learn's `FrozenEstimator`.
    new_features : "auto", list of columns, or list of lists for several eras
        The columns that came late. A row is new if it has any of them, or as `era` says.
    method : {"auto", "adaboost", "offset"}
        "adaboost" weights the branch's rows by the trunk's errors. "offset" starts the branch
        from the trunk's score. "auto" blends both with models of all rows and of the new rows, and
        with a control variate: the trunk, plus what the new columns add on the new rows. With the
        default learners, its offset branch also learns from old rows with "imputed" new columns.
    learning_rate : "auto" or float
        Of the adaboost weights. "auto" is 0.25 beside an offset branch, and otherwise chooses 0.25
        or 1 out of fold.
    combine : "auto", "average" or float
        "auto" learns the mix out of fold. A number is the adaboost branch's share of a plain
        average with the trunk, and "average" is 0.5.
    trunk_rows : {"auto", "all", "old"}
        "auto" is "old" in the blend of all parts, if those rows are enough for a model, and
        otherwise "all".
    all_rows : stage, optional
        The learner for the models of all rows and of the new rows. By default the trunk's.
    loss, exposure : as in `SuperLearnerRegressor`
    cv : int, splitter or fold labels, optional
        Folds of the new rows. By default the enclosing plan or 5 folds, and 3 if each fold needs a
        trunk of its own.
    random_state, n_jobs, memory : as in `Chain`

    Attributes
    ----------
    summary_ : table
        Each part's share of the model, its weight and its out-of-fold loss.
    new_features_ : list of lists
    trunk_, branch_ : the fitted trunk, and the fitted adaboost branch
    trunk_scores_ : ndarray
        For each new row, the trunk's out-of-fold prediction.
    branch_weights_ : ndarray
        For each new row, its weight in the adaboost branch. With `trunk_scores_` it reveals the
        outcomes, so a pickle or a copy of the model has neither.
    learning_rate_ : float

    Examples
    --------
    >>> import numpy as np, pandas as pd, nestfit as nf
    >>> from sklearn.linear_model import Ridge
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["size", "rating"])
    >>> y = X["size"] + X["rating"]
    >>> X.loc[:399, "rating"] = None
    >>> model = nf.DatasetBoostRegressor(Ridge(), Ridge()).fit(X, y)
    >>> model.new_features_
    [['rating']]
    >>> model.predict(pd.DataFrame({"size": [1, 1], "rating": [2, None]})).round()
    array([3., 1.])
    """

    def __init__(
        self,
        trunk: Any = None,
        branch: Any = None,
        *,
        new_features: Any = "auto",
        method: str = "auto",
        learning_rate: float | str = "auto",
        combine: float | str = "auto",
        trunk_rows: str = "auto",
        all_rows: Any = None,
        loss: Any = "auto",
        exposure: Any = None,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
    ) -> None:
        super().__init__(
            trunk=trunk,
            branch=branch,
            new_features=new_features,
            method=method,
            learning_rate=learning_rate,
            combine=combine,
            trunk_rows=trunk_rows,
            all_rows=all_rows,
            cv=cv,
            random_state=random_state,
            n_jobs=n_jobs,
            memory=memory,
        )
        self.loss = loss
        self.exposure = exposure


class Baseline(Composite):
    """A model to compare dataset boosting with. `kind` is one of `BASELINES`.

    It has the boosted model's learners, and averages fold models where that model does.
    """

    def __init__(self, model: DatasetBoost, kind: str) -> None:
        self.model = model
        self.kind = kind

    def plan(self, scope: Scope) -> Fit:
        scope = scope.enter(self.kind, self.model)  # for its seed and its loss
        setup = setup_of(self.model, scope)
        learner = setup.trunk if self.kind == "trunk only" else setup.all_rows

        def view(scope: Scope) -> Scope:
            if self.kind == "trunk only":
                return scope.at_positions(setup.layout.old)
            return setup.flagged(scope) if self.kind == "all rows" else scope.where(setup.new)

        if setup.share is None:
            with suppress(TooFewRowsError):
                crossed = view(setup.for_baselines(scope)).validate("learner", learner)
                if predicts_otherwise(learner, scope.loss):
                    crossed = calibrate(scope, crossed)
                return crossed.fit.with_parts({})
        return view(scope).fit("learner", learner).with_parts({})

    def _exposure(self) -> Any:
        return self.model._exposure()

    def __sklearn_tags__(self) -> Tags:
        return share_role_tags(super().__sklearn_tags__(), self.model)
