"""Stacking: a blend of members, learned from their out-of-fold predictions."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from functools import cache, partial, reduce
from numbers import Real
from operator import or_
from typing import Any, Self

from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils import Tags

from nestfit.data.names import listed
from nestfit.engine.composite import (
    Alone,
    AloneClassifier,
    AloneRegressor,
    Composite,
    HasMembers,
    Regressor,
    Unstored,
    mean_of,
    share_input_tags,
)
from nestfit.engine.graph import Task
from nestfit.engine.planned import Crossed, Fit
from nestfit.engine.scope import Scope
from nestfit.exceptions import OutOfRangeError, TooFewRowsError
from nestfit.learners.stages import role_of, traits
from nestfit.models.libraries import HUGE
from nestfit.stacking.blenders import BLENDERS
from nestfit.stacking.by_name import built_in_parameters, read_members
from nestfit.stacking.forward import blend_forward
from nestfit.stacking.grids import Grid
from nestfit.stacking.intervals import HasIntervals, with_intervals
from nestfit.stacking.level_one import LevelOne, mean_of_repeats
from nestfit.stacking.library import Library, needs_treatment
from nestfit.stacking.second_level import blend_with_second_level
from nestfit.stacking.time_limit import fit_in_time
from nestfit.treatment.treatment import Treatment

CHOICES: dict[str, tuple] = {"on_error": ("raise", "drop"), "refit": ("auto", True, False)}


class SuperLearner(HasMembers, Composite):
    """What `SuperLearnerClassifier` and `SuperLearnerRegressor` share."""

    _members_parameter = "members"
    oof_ = Unstored()

    def __init__(
        self,
        members: Any = None,
        *,
        categorical: Any = None,
        text: Any = None,
        monotone: Mapping[Any, int] | None = None,
        time_limit: float | None = None,
        member_params: Mapping[str, Any] | None = None,
        blender: Any = "auto",
        passthrough: Any = False,
        refit: Any = "auto",
        repeats: int = 1,
        on_error: str = "raise",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
    ) -> None:
        self.members = members
        self.categorical = categorical
        self.text = text
        self.monotone = monotone
        self.time_limit = time_limit
        self.member_params = member_params
        self.blender = blender
        self.passthrough = passthrough
        self.refit = refit
        self.repeats = repeats
        self.on_error = on_error
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory

    def plan(self, scope: Scope) -> Fit:
        self._check(members := self.candidates(scope))
        blender, library = self._blender_for(scope), self._library_in_time(scope)
        level_one = self._level_one(scope, library)
        draw = self._draws(scope, library, library.treatment)[0]
        rounds: Task | int = 0
        if self.blender == "auto" and blender == "convex" and library.shares_columns:
            fit, blend = blend_forward(level_one, draw)
        elif self.blender == "auto" and library.has_second_level:
            fit, blend, rounds = blend_with_second_level(level_one, draw)
        elif isinstance(blender, str):
            fit, blend = level_one.blended(blender)
        else:
            fit = self._fit_blender(scope)
            blend = fit.model
        crossed = list(level_one.members.values())
        fit = with_intervals(draw, fit, crossed, accepts_failures=level_one.drops_failures)
        attributes = level_one.attributes(blend, [n for n in members if n not in library.learners])
        fit = fit.with_attributes(attributes, second_level_rounds_=rounds)
        return fit.with_parts(self._parts(level_one))

    def _draws(self, scope: Scope, library: Library, treatment: Treatment | None) -> list[Scope]:
        """For each draw of the folds, the scope of the learners that are behind this Treatment."""
        if library.has_forest:  # its weight should include what it gains from rows that recur
            scope = scope.with_natural_copies()
        # On a huge table, a third fewer training rows cost a fold's model next to nothing.
        few = library.treatments and scope.size >= HUGE and not scope.is_forward
        draws = scope.repeat(self.cv, library.repeats, default=3 if few else None)
        if library.rows is not None:
            draws = [draw.where(library.rows) for draw in draws]
        if treatment is None:
            return draws
        # The members' chains begin alike, so the table is read once, and treated once a fold.
        return [draw.behind("treatment", treatment, shared=True) for draw in draws]

    def _level_one(self, scope: Scope, library: Library) -> LevelOne:
        """Cross-fit every member."""
        draws_behind = cache(partial(self._draws, scope, library))
        crossed, copies = {}, Counter[Any]()
        for name, member in library.members.items():
            kind = scope.once(("kind", member), object)  # equal members get different seeds
            draws = draws_behind(library.treatments.get(name))
            own = [draw.reseeded(copies[kind]) for draw in draws]
            copies[kind] += 1
            try:
                crossed[name] = self._cross_fit(scope, own, name, member, library.learners[name])
            except TooFewRowsError:  # as the earliest rows in time can be
                fit = scope.fit(name, member)
                crossed[name] = Crossed(fit, scope.rows - scope.rows, fit.on(scope.rows))
            except OutOfRangeError as error:
                if self.on_error == "raise":
                    raise
                crossed[name] = scope.failed(str(error))
        return LevelOne(scope, crossed, self.on_error == "drop")

    def _cross_fit(
        self, outer: Scope, draws: list[Scope], name: str, member: Any, learner: Any
    ) -> Crossed:
        """Cross-fit one member on each draw of the folds, and then average or refit it.

        The fitted member takes the columns of `outer`. Its learner takes those of the draws.
        """
        scope, averaged = draws[0], self.refit is False
        if self.refit == "auto" and self.blender != "best":
            averaged = scope.should_average(member)
        folds_by_draw = [draw.fold_fits(name, learner, stop=True) for draw in draws]
        if averaged:
            fits = [fit for folds in folds_by_draw for _, fit in folds]
            fit = outer.as_model(self._alone(member, averaged=True), mean_of(scope, fits))
        else:
            fit = scope.fit(name, learner, stop=True)
            if member is not learner or traits(learner).supports_early_stopping:
                fit = outer.as_model(self._alone(member), mean_of(scope, [fit]))
        crossed = [scope.gather(folds, fit) for folds in folds_by_draw]
        if len(crossed) == 1:
            return crossed[0]
        values = scope.compute(mean_of_repeats, [(c.rows, c.values) for c in crossed], scope.loss)
        return Crossed(fit, reduce(or_, (c.rows for c in crossed)), values)

    def _fit_blender(self, scope: Scope) -> Fit:
        """Fit a blender that is an estimator, and cross-fit it on the same level-one data."""

        def columns(own: Scope) -> Crossed:
            return self._level_one(own, self._library_in_time(own)).as_columns(self.passthrough)

        fit, given = scope.reading(columns).fit("blender", self.blender), columns(scope)
        scope = scope.where(given.rows).reading(lambda fold: given.of(fold.rows))
        try:
            held_out = scope.gather(scope.fold_fits("blender", self.blender), fit)
        except TooFewRowsError:
            return fit
        return fit.with_held_out(held_out.rows, held_out.values)

    def _parts(self, level_one: LevelOne) -> dict[str, Fit]:
        """The members as a report scores them: for y, and not for its rate."""
        if level_one.drops_failures or self.time_limit is not None:  # they may differ by fold
            return {}
        fits = {name: member.fit for name, member in level_one.members.items()}
        if (exposure := self._exposure()) is not None:
            for name, fit in fits.items():
                alone = fit.stage if isinstance(fit.stage, Alone) else self._alone(fit.stage)
                alone = copy(alone).set_params(loss=vars(self)["loss"], exposure=exposure)
                fits[name] = level_one.scope.as_model(alone, fit)
        return fits

    def _alone(self, member: Any, averaged: bool = False) -> Alone:
        return (AloneClassifier if is_classifier(self) else AloneRegressor)(
            member, averaged=averaged
        )

    def candidates(self, scope: Scope) -> dict[str, Any]:
        """The members by name, with a member for each setting of a grid."""
        return self._library(scope).members

    def _library(self, scope: Scope) -> Library:
        outcome = scope.whole_sample.outcome
        table = scope.size, scope.previous_step, scope.is_forward, outcome.width, outcome.loss
        return scope.once(("library", self, *table), lambda: Library.of(self, scope))

    def _library_in_time(self, scope: Scope) -> Library:
        """The library or, under a time limit, the part of it that these rows leave time for."""
        library, seconds = self._library(scope), self.time_limit
        if seconds is None:
            return library
        scope.repeat(self.cv, library.repeats)  # which refuses bad folds before any fit
        fitted = partial(fit_in_time, scope, library, seconds, partial(self._level_one, scope))
        return scope.once(("in time", library, scope.rows), fitted)

    def _read_members(self) -> dict[str, Any]:
        return read_members(self.members)

    def _own_members(self) -> dict[str, Any]:
        return {name: each for name, each in self._expanded().items() if not isinstance(each, str)}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. Those of a built-in member are "auto" unless they were set."""
        params = super().get_params(deep)
        chosen = self.member_params if isinstance(self.member_params, Mapping) else {}
        keys = built_in_parameters(self._members_if_valid()) if deep else []
        return params | {key: chosen.get(key, "auto") for key in keys}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those of a built-in member are kept in `member_params` until the fit."""
        nested = {key: params.pop(key) for key in list(params) if "__" in key}
        super().set_params(**params)
        keys = built_in_parameters(self._members_if_valid())
        prefixes = tuple({key.partition("__")[0] + "__" for key in keys})
        if given := {key: nested.pop(key) for key in list(nested) if key.startswith(prefixes)}:
            for key in given.keys() - keys:
                own = [each for each in keys if each.partition("__")[0] == key.partition("__")[0]]
                raise ValueError(f"Invalid parameter {key!r}. Choose from {listed(own, len(own))}.")
            chosen = {**(self.member_params or {}), **given}
            self.member_params = {k: v for k, v in chosen.items() if str(v) != "auto"} or None
        return super().set_params(**nested)

    def _expanded(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, member in self._members().items():
            found |= member.candidates(name) if isinstance(member, Grid) else {name: member}
        return found

    def _learners(self) -> dict[str, Any]:
        """The stages whose objectives set the loss: only the blender, if it fits a quantile."""
        if isinstance(self.blender, str):
            return self._own_members()
        loss, blender = traits(self.blender).loss, {"blender": self.blender}
        return blender if loss and loss.quantile is not None else self._own_members() | blender

    def _blender_for(self, scope: Scope) -> Any:
        """Resolve blender="auto", and refuse a blender that cannot give the wanted quantile.

        Forward in time, a calibration that suits the older fold models does not carry over. It is
        still used if a member has another loss, as nothing else converts its predictions.
        """
        loss = scope.loss
        stated = {traits(each).loss for each in self.candidates(scope).values()} - {None}
        if self.blender == "auto":
            return "convex" if scope.is_forward and stated <= {loss} else "calibrated"
        made = {each.estimand for each in stated if each} or {loss.estimand}
        if self.blender == "nnls":
            made = {"the mean"}
        elif not isinstance(self.blender, str):
            made = {(traits(self.blender).loss or loss).estimand}
        if loss.quantile is not None and self.blender != "calibrated" and loss.estimand not in made:
            raise ValueError(
                f"The stack is to predict {loss.estimand}, but with blender={self.blender!r} it "
                f"would predict {listed(made)}. Use the default blender."
            )
        return self.blender

    def _check(self, members: dict[str, Any]) -> None:
        for name, choices in CHOICES.items():
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {listed(choices)}, not {given!r}.")
        limit = self.time_limit
        if limit is not None and (
            type(limit) is bool or not (isinstance(limit, Real) and limit > 0)
        ):
            raise ValueError(f"time_limit must be a positive number of seconds, not {limit!r}.")
        if isinstance(self.blender, str):
            if self.blender not in ("auto", *BLENDERS):
                raise ValueError(
                    f"blender must be an estimator or one of 'auto', {listed(BLENDERS)}, "
                    f"not {self.blender!r}."
                )
            if self.passthrough is not False:
                raise ValueError("passthrough needs a blender that is an estimator. Pass one.")
        wrong = "regressor" if is_classifier(self) else "classifier"
        for name, stage in [*members.items(), ("blender", self.blender)]:
            if role_of(stage) == wrong:
                raise ValueError(
                    f"{name!r} is a {wrong}, which {type(self).__name__} cannot use. "
                    f"Replace it, or use SuperLearner{wrong.title()}."
                )

    def __sklearn_tags__(self) -> Tags:
        members = list(self._members_if_valid().values()) or ["default"]
        stages = [member.estimator if isinstance(member, Grid) else member for member in members]
        if any(isinstance(each, str) for each in stages):
            stages = [Treatment(), *(each for each in stages if not needs_treatment(each))]
        return share_input_tags(super().__sklearn_tags__(), stages)


class SuperLearnerClassifier(ClassifierMixin, SuperLearner):
    """Stacking for classes: a blend of members, learned from their out-of-fold predictions.

    Parameters
    ----------
    members : name, stage, or a list or a dict of these, optional
        The libraries "default", "fast" and "thorough" have linear models, boosted trees and
        networks, which take raw tables. Give one of them, some members' names such as "booster",
        or any stages that predict and `nf.grid`s. Beside a name, a bare learner gets a Treatment.
    categorical, text : list of columns, optional
        Columns to read as levels, or as free text, whatever they seem to be.
    monotone : dict, optional
        For a column, 1 if the positive class's probability may only rise with it, and -1 if
        it may only fall.
    time_limit : float, optional
        Seconds for each fit. The members that it leaves no time for are named in `scores_`.
    member_params : dict, optional
        Parameters of built-in members, such as {"booster__learning_rate": 0.05}. `set_params`
        and searches take the same keys.
    blender : {"auto", "calibrated", "convex", "nnls", "greedy", "best"} or an estimator
        "auto" is "calibrated" or, with `time`, "convex".
    passthrough : bool or list of column names
        Columns that an estimator blender gets beside the members' predictions.
    refit : "auto" or bool
        Whether members are fitted on all rows, or predict with the mean of their fold models.
        "auto" averages single trees, boosters and networks, except with `time` or "best".
    repeats : int
        How many times to draw the folds.
    on_error : {"raise", "drop"}
        "drop" leaves out a member that fails, with a warning, and gives its error in `scores_`.
    cv : int, splitter or fold labels, optional
        By default, the enclosing plan or 5 folds, and 3 for a library on 100,000 rows or more.
    random_state, n_jobs, memory : as in `Chain`

    Attributes
    ----------
    weights_ : dict or None
        Each member's weight. None with an estimator blender.
    scores_ : table
        Each member's weight and out-of-fold loss.
    oof_ : table
        Each member's out-of-fold predictions, in row order. It is left out of pickles and copies.
    members_ : dict
        The fitted members that have weight. An averaged one has its fold models in `models_`.
    blender_ : the fitted blend or estimator
    second_level_rounds_ : int
        The boosting rounds that correct the blend of "default" or "thorough", or 0.
    adjustments_ : list of dicts
        With `time` and built-in members: the columns by which past errors adjust the blend.

    Examples
    --------
    >>> import numpy as np, nestfit as nf
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> members = {"logistic": LogisticRegression(), "prior": DummyClassifier()}
    >>> nf.SuperLearnerClassifier(members).fit(X, X[:, 0] > 0).predict([[-1, 0], [1, 0]])
    array([False,  True])
    """


class SuperLearnerRegressor(Regressor, HasIntervals, SuperLearner):
    """Stacking for a quantity: a blend of members, learned from their out-of-fold predictions.

    Parameters
    ----------
    members : name, stage, or a list or a dict of these, optional
        The libraries "default", "fast" and "thorough" have linear models, boosted trees and
        networks, which take raw tables. Give one of them, some members' names such as "booster",
        or any stages that predict and `nf.grid`s. Beside a name, a bare learner gets a Treatment.
    categorical, text : list of columns, optional
        Columns to read as levels, or as free text, whatever they seem to be.
    monotone : dict, optional
        For a column, 1 if the prediction may only rise with it, and -1 if it may only fall.
    time_limit : float, optional
        Seconds for each fit. The members that it leaves no time for are named in `scores_`.
    member_params : dict, optional
        Parameters of built-in members, such as {"booster__learning_rate": 0.05}. `set_params`
        and searches take the same keys.
    blender : {"auto", "calibrated", "convex", "nnls", "greedy", "best"} or an estimator
        "auto" is "calibrated" or, with `time`, "convex".
    passthrough : bool or list of column names
        Columns that an estimator blender gets beside the members' predictions.
    loss : "auto", "squared_error", "absolute_error", "poisson", "gamma", Tweedie or Quantile
        "auto" reads it from the members' own objectives. With an exposure and no negative y,
        Poisson takes the place of squared error.
    exposure : column, optional
        The column of X that y is proportional to, such as years at risk. `oof_`, `scores_` and
        `members_` are then for the rate, y over exposure.
    refit : "auto" or bool
        Whether members are fitted on all rows, or predict with the mean of their fold models.
        "auto" averages single trees, boosters and networks, except with `time` or "best".
    repeats : int
        How many times to draw the folds.
    on_error : {"raise", "drop"}
        "drop" leaves out a member that fails, with a warning, and gives its error in `scores_`.
    cv : int, splitter or fold labels, optional
        By default, the enclosing plan or 5 folds, and 3 for a library on 100,000 rows or more.
    random_state, n_jobs, memory : as in `Chain`

    Attributes
    ----------
    weights_ : dict or None
        Each member's weight. None with an estimator blender.
    scores_ : table
        Each member's weight and out-of-fold loss.
    oof_ : table
        Each member's out-of-fold predictions, in row order. It is left out of pickles and copies.
    members_ : dict
        The fitted members that have weight. An averaged one has its fold models in `models_`.
    blender_ : the fitted blend or estimator
    second_level_rounds_ : int
        The boosting rounds that correct the blend of "default" or "thorough", or 0.
    adjustments_ : list of dicts
        With `time` and built-in members: the columns by which past errors adjust the blend.

    Examples
    --------
    >>> import numpy as np, nestfit as nf
    >>> from sklearn.dummy import DummyRegressor
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> stack = nf.SuperLearnerRegressor({"ridge": Ridge(), "mean": DummyRegressor()})
    >>> round(stack.fit(X, X[:, 0]).weights_["ridge"], 1), stack.oof_.shape
    (1.0, (100, 2))
    """

    def __init__(
        self,
        members: Any = None,
        *,
        categorical: Any = None,
        text: Any = None,
        monotone: Mapping[Any, int] | None = None,
        time_limit: float | None = None,
        member_params: Mapping[str, Any] | None = None,
        blender: Any = "auto",
        passthrough: Any = False,
        loss: Any = "auto",
        exposure: Any = None,
        refit: Any = "auto",
        repeats: int = 1,
        on_error: str = "raise",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
    ) -> None:
        super().__init__(
            members=members,
            categorical=categorical,
            text=text,
            monotone=monotone,
            time_limit=time_limit,
            member_params=member_params,
            blender=blender,
            passthrough=passthrough,
            refit=refit,
            repeats=repeats,
            on_error=on_error,
            cv=cv,
            random_state=random_state,
            n_jobs=n_jobs,
            memory=memory,
        )
        self.loss = loss
        self.exposure = exposure
