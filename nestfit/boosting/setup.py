"""Reading an estimator's options and table: the parts to fit, and their learners and columns."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from nestfit.boosting.eras import EraPositions, labelled, named_columns, read_eras
from nestfit.boosting.weights import check_rate
from nestfit.data import tables
from nestfit.data.missing import Missing
from nestfit.data.names import listed
from nestfit.data.panel import dates_in, identifier_codes, identifier_in, probe_rows
from nestfit.data.schema import Schema
from nestfit.data.tables import Table
from nestfit.engine.chain import Chain, chain
from nestfit.engine.scope import Scope
from nestfit.folds.rows import Rows
from nestfit.folds.separation import count_units
from nestfit.folds.splitting import DEFAULT_FOLDS
from nestfit.learners.adapters import refers_to_columns
from nestfit.learners.offsets import takes_offset
from nestfit.learners.parts import estimators_in, is_a
from nestfit.learners.stages import check_stage, role_of, traits
from nestfit.losses import Loss
from nestfit.models.libraries import Size
from nestfit.stacking.library import ALL_CODERS, default_booster
from nestfit.stacking.super_learner import (
    SuperLearner,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
)
from nestfit.treatment.treatment import Treatment

TRUNK, ALL_ROWS, NEW_ROWS = "trunk", "all rows", "new rows"
CONTROL, OFFSET, IMPUTED, ADABOOST = "control variate", "offset", "imputed", "adaboost"

RATES = (0.25, 1.0)  # the published rate, and the one at which trunk and branch add up
MAX_ERAS = 3  # each needs models of its own, so older ones are merged
FEWEST_ROWS = 12  # that an era needs for a model of its own
LEAST_OLD_SHARE = 0.4  # with fewer old rows, the trunk knows less than the new rows do
NESTED_FOLDS = 3  # a trunk that differs by fold takes K (K + 1) / 2 + 1 fits: 7, and not 16
# Beside the imputed part, the networks and forests of the new rows' two stacks add little but cost.
LEAN_MEMBERS = ("linear", "booster", "crossed_booster")
CHOICES = {"method": ("auto", "adaboost", "offset"), "trunk_rows": ("auto", "all", "old")}


@dataclass(frozen=True)
class Layout:
    """Which columns each part reads."""

    old: list[int]
    new: list[int]
    complete: list[int]  # the new columns that no new row lacks
    flagged: bool  # nulls do not show which rows are new, so the all-rows model is told
    optional: bool  # many new rows have none of the new columns, so the parts know such rows
    missing: Missing

    @property
    def is_like_new(self) -> "Present":
        """Whether a row has the columns that every new row had or, if there are none, any.

        A learner that never saw a null there would take the row for an old or an average one.
        """
        return Present(self.missing, tuple(self.complete or self.new), every=bool(self.complete))


@dataclass(frozen=True)
class Present:
    """A test of whether each row has a value in any, or in every one, of some columns."""

    missing: Missing
    positions: tuple[int, ...]
    every: bool

    def __call__(self, X: Table) -> np.ndarray:
        if self.every:
            return self.missing.cells(X, self.positions).sum(axis=1) == 0
        return self.missing.has_any(X, self.positions)


@dataclass(frozen=True)
class Setup:
    """What is settled once for a model and its table, and then holds in every fold."""

    eras: EraPositions
    new_features: list[list[Hashable]]  # by the caller's names or positions
    layout: Layout
    new: Rows
    parts: tuple[str, ...]  # beside the trunk
    trunk: Any
    fold_trunk: Any  # the learner for trunks that lack some rows, and only make scores
    branch: Any  # the adaboost branch's learner
    built_in: bool  # whether all parts are fitted, and nestfit chooses the branches' learners
    dates: list[int]  # of an update in time, the old columns that hold dates
    offset: Any  # the offset branch's learner
    all_rows: Any  # the learner for all columns, with their nulls
    control: Any  # the same for the old columns
    lean: Any  # if not None, the learner that stands in for both on the new rows, beside imputation
    alone: Any  # the learner to use if there are no old rows
    rates: tuple[float, ...]  # an adaboost branch is fitted for each
    share: float | None  # the branch's share of a plain average, if the blend is not learned
    trunk_era: str  # as the option `trunk_rows`
    cv: Any

    @property
    def frozen(self) -> bool:
        """Whether the trunk is fitted already."""
        return isinstance(self.trunk, FrozenEstimator)

    @property
    def late_names(self) -> list[str]:
        return [self.eras.schema.names[j] for j in self.layout.new]

    @property
    def validates(self) -> bool:
        """Whether the branches need held-out predictions, to choose a blend or a learning rate."""
        return self.share is None or len(self.rates) > 1

    def old_share(self, scope: Scope) -> float:
        """Return the share of the rows that are old, or 1 for a trunk that is fitted already."""
        return 1.0 if self.frozen else len(scope.rows - self.new) / len(scope.rows)

    def parts_for(self, scope: Scope) -> tuple[str, ...]:
        """Return the parts to fit. With few old rows, the trunk is too weak to build on."""
        if NEW_ROWS not in self.parts:
            left_out: tuple[str, ...] = ()
        elif self.old_share(scope) < LEAST_OLD_SHARE:
            left_out = CONTROL, OFFSET, IMPUTED
        elif not len(scope.weighted_rows - self.new):  # the trunk is fitted already
            left_out = (ALL_ROWS,)
        else:  # the imputed part learns all that the offset would
            left_out = (OFFSET,) * (IMPUTED in self.parts)
        return tuple(part for part in self.parts if part not in left_out)

    def trunk_rows(self, scope: Scope) -> Rows:
        """Return the trunk's rows: with "auto", the old ones if they can teach it every class."""
        old = scope.rows - self.new
        if self.trunk_era != "auto":
            return old if self.trunk_era == "old" else scope.rows
        sample = scope.where(old & scope.weighted_rows).sample
        if sample.n < FEWEST_ROWS or count_units(sample)[0] <= DEFAULT_FOLDS:
            return scope.rows
        only_new = absent_outcomes(scope, old) != absent_outcomes(scope, scope.rows)
        return scope.rows if scope.classes is not None and only_new.any() else old

    def for_parts(self, scope: Scope) -> Scope:
        """Return the scope for all parts but the trunk: without time, if folds in it would mislead.

        One or two new times are too few to fold. And in a panel, an identifier's next outcome is
        like its last, which flatters a branch beside a fitted trunk. The folds are then random,
        and hold out whole identifiers.
        """
        sample, new = scope.whole_sample, scope.weighted_rows & self.new
        if (time := sample.time) is None or self.cv is not None or not len(new):
            return scope
        few = len(np.unique(time[new.index])) < NESTED_FOLDS
        if not (self.frozen or (few and not len(self.trunk_rows(scope) & new))):
            return scope
        groups = sample.groups
        if groups is None:
            groups = scope.once(("identifiers",), lambda: _identifiers(scope.table, time))
        elif not few:
            return scope
        return scope.without_time(groups) if few or groups is not None else scope

    def undated(self, scope: Scope, positions: Sequence[int] | None = None) -> Scope:
        """Return the scope with these columns, or all, but for dates that its folds cannot judge.

        In random folds, an update would learn its few periods' levels, and extrapolate them.
        """
        wanted = range(len(self.eras.schema.names)) if positions is None else positions
        kept = [j for j in wanted if scope.is_forward or j not in self.dates] or wanted
        return scope if positions is None and len(kept) == len(wanted) else scope.at_positions(kept)

    def split(self, scope: Scope) -> Scope:
        """Return the scope with folds of the new rows: fewer, if each needs a trunk of its own."""
        new, rows = scope.rows & self.new, self.trunk_rows(scope)
        groups = scope.whole_sample.with_copies_grouped().groups
        shared = groups is not None and np.isin(groups[rows.index], groups[new.index]).any()
        nested = self.validates and (shared or len(rows & new))
        folds = NESTED_FOLDS if nested else DEFAULT_FOLDS
        return scope.split(self.cv, focus=self.new, default=folds)

    def for_baselines(self, scope: Scope) -> Scope:
        """Return the scope for the models of all rows and of the new rows.

        They make their own folds, unless `cv` is given or there is time: forward folds of the
        whole table could leave them no new row to learn from.
        """
        return self.split(scope) if self.cv is not None or scope.is_forward else scope

    def adaboost_learner(self, scope: Scope) -> tuple[Scope, Any]:
        """Return the branch's columns and learner. By default it shares the new-rows model's."""
        if not self.built_in:
            return scope, self.branch
        size = Size(scope.size, scope.sample.outcome.width)
        booster = size.trees(0.15, 400, omit=("indicator", "joint", "pairs"))
        return scope.behind("treatment", Treatment(ALL_CODERS), shared=True), booster

    def flagged(self, scope: Scope) -> Scope:
        """Add a column that marks the new rows, if no nulls do."""
        return scope.with_flag("is_new_era", self.new) if self.layout.flagged else scope


def _identifiers(X: Table, time: np.ndarray) -> np.ndarray | None:
    """Return a code for each row's identifier, or None if X is no panel."""
    rows = probe_rows(np.arange(len(time)))
    if tables.kind_of(X) == "sparse" or not (
        names := identifier_in(tables.take(X, rows), time[rows], len(time))
    ):
        return None
    codes = 1 + identifier_codes(tables.column(X, tables.column_names(X).index(n)) for n in names)
    return codes if codes.max() > DEFAULT_FOLDS else None


def _old_dates(scope: Scope, layout: Layout) -> list[int]:
    """Return the positions of the time and of the other dates, if the rows have a time."""
    sample, names = scope.whole_sample, tables.column_names(scope.table)
    if sample.time is None:
        return []
    dates = {
        sample.time_column,
        *dates_in(tables.take(scope.table, probe_rows(np.arange(sample.n)))),
    }
    return [j for j, name in enumerate(names) if name in dates and j not in layout.new]


def absent_outcomes(scope: Scope, rows: Rows) -> np.ndarray:
    """Return, for each class or for the events of a log link, whether these rows have none."""
    y = scope.where(rows & scope.weighted_rows).sample.outcome.matrix
    return (np.count_nonzero(y, axis=0) == 0) & (scope.classes is not None or scope.loss.log_link)


def setup_of(model: Any, scope: Scope) -> Setup:
    """Check a dataset-boosting estimator's options, and return its setup for this table."""
    if scope.table is None:
        raise ValueError(
            f"{type(model).__name__} finds its eras in the raw columns, so it cannot follow "
            "another step in a chain. Put the preparation inside trunk= and branch=."
        )
    return scope.once(("setup", model), lambda: _setup(model, scope))


def _setup(model: Any, scope: Scope) -> Setup:
    share, role = _checked_share(model), role_of(model)
    trunk, branch, X = _learner(model, "trunk"), _learner(model, "branch"), scope.table
    sparse = tables.kind_of(X) == "sparse"  # which Treatment does not take
    control = trunk if sparse else all_rows_learner(trunk, scope)
    all_rows = control if model.all_rows is None else _learner(model, "all_rows")
    suits = role_of(branch) in (role, "other")
    # A regressor can still be a classifier's offset branch, through the working response.
    if not suits and (role == "regressor" or model.method == "adaboost" or share is not None):
        raise ValueError(f"branch is a {role_of(branch)}. Pass a {role}.")
    if share is not None and any(predicts_otherwise(each, scope.loss) for each in (trunk, branch)):
        raise ValueError(
            f"The loss asks for {scope.loss.estimand}, which a plain average of this trunk and "
            'branch does not predict. Give them that objective, or use combine="auto".'
        )

    frozen = isinstance(trunk, FrozenEstimator)
    seen = _columns_seen(trunk, X) if frozen and tables.is_frame(X) else None
    eras, new_features, merged = _eras_of(model, scope, seen, frozen)
    layout = _layout(X, eras, seen)
    everything = model.method == "auto" and share is None
    if merged and model.trunk is not None and not frozen:  # its columns have nulls
        trunk = control
    fold_trunk = trunk
    if len(eras.columns) > 1:  # the trunk is the model of the era before
        earlier = labelled(eras.schema, eras.columns[:-1])
        if not eras.schema.named:
            earlier = [[layout.old.index(j) for j in era] for era in eras.columns[:-1]]
        options = {"exposure": None, "cv": None, "random_state": 0}
        options |= {"trunk": model.trunk if model.trunk is None else trunk}
        fold_trunk = trunk = copy(model).set_params(new_features=earlier, **options)
    if everything and model.trunk is None:
        fold_trunk = default_learner(is_classifier(model)).set_params(members="fast")

    own_learners = (frozen or model.trunk is None) and model.branch is None and not sparse
    offsets = all(takes_offset(each, scope.loss) for each in estimators_in(branch).values())
    wanted = {
        ALL_ROWS: everything,
        NEW_ROWS: everything,
        CONTROL: everything and bool(layout.new),  # without new columns, it is the trunk
        OFFSET: offsets and (everything or model.method == "offset"),
        IMPUTED: everything and own_learners and bool(layout.new) and not frozen,
        ADABOOST: suits and model.method != "offset",
    }
    if not any(wanted.values()):
        raise ValueError(
            "An offset branch fits residuals of either sign, which the branch's loss does not "
            'allow. Give it squared error, or use method="auto" or "adaboost".'
        )
    rates = RATES[:1] if everything and offsets else RATES  # at 1, it is one more offset branch
    lean = default_learner(is_classifier(model)).set_params(members=list(LEAN_MEMBERS))
    trunk_of_all = frozen or (model.trunk_rows == "auto" and not everything)
    return Setup(
        eras=eras,
        new_features=new_features,
        layout=layout,
        new=Rows.of(eras.is_new),
        parts=tuple(part for part in wanted if wanted[part]),
        trunk=trunk,
        fold_trunk=fold_trunk,
        # The adaboost branch is fitted for each fold, so a stack would be slow.
        branch=default_booster(is_classifier(model)) if model.branch is None else branch,
        built_in=everything and own_learners,
        dates=_old_dates(scope, layout) if frozen and everything and own_learners else [],
        offset=branch,
        all_rows=all_rows,
        control=control,
        lean=lean if model.all_rows is None else None,
        alone=branch if suits else all_rows,
        rates=rates if model.learning_rate == "auto" else (model.learning_rate,),
        share=share,
        trunk_era="all" if trunk_of_all else model.trunk_rows,
        cv=model.cv,
    )


def _eras_of(
    model: Any, scope: Scope, seen: list[str] | None, frozen: bool
) -> tuple[EraPositions, list[list[Hashable]], bool]:
    """Return the eras, their columns as the caller knows them, and whether older ones were merged.

    A trunk that is fitted already has `seen` some columns.
    """
    X = scope.table
    callers, own = _callers_columns(model, scope)
    new_features = model.new_features
    if not (isinstance(new_features, str) and new_features == "auto"):
        given = named_columns(callers, new_features)
        if not set().union(*given) <= set(own):
            raise ValueError("new_features has the exposure, which every row needs. Leave it out.")
        new_features = labelled(Schema.of(X), [list(map(own.index, era)) for era in given])
    elif seen is not None:
        new_features = [name for name in tables.column_names(X) if name not in seen] or "auto"
    eras = read_eras(X, scope.whole_sample, new_features, frozen)
    if merged := len(eras.columns) >= MAX_ERAS:
        kept = eras.columns[1 - MAX_ERAS :]
        kept = kept if all(kept) else kept[-1:]  # the trunk finds its eras by their columns
        labels = np.maximum(eras.labels - (len(eras.columns) - len(kept)), 0)
        eras = replace(eras, columns=kept, labels=labels)
    return eras, labelled(callers, [[own[j] for j in era] for era in eras.columns]), merged


def _callers_columns(model: Any, scope: Scope) -> tuple[Schema, list[int]]:
    """Return the caller's columns, and the positions among them of all but the exposure."""
    observed, exposed = scope.observed()
    if model._exposure() is None or exposed is None:
        schema = Schema.of(scope.table)
        return schema, list(range(len(schema.names)))
    schema = Schema.of(observed.table)
    return schema, [j for j in range(len(schema.names)) if j != exposed.position]


def _columns_seen(trunk: Any, X: Table) -> list[str] | None:
    """Return the columns of X that a fitted trunk names. LightGBM writes spaces as underscores."""
    names = tables.column_names(X)
    spelled = {name.replace(" ", "_"): name for name in names} | {name: name for name in names}
    seen = [spelled.get(name) for name in getattr(trunk, "feature_names_in_", [None])]
    return [name for name in seen if name is not None] if None not in seen else None


def _layout(X: Table, eras: EraPositions, seen: list[str] | None) -> Layout:
    new = eras.columns[-1] if eras.columns else []
    old = [j for j in range(X.shape[1]) if j not in new]
    missing = eras.missing.cells(X, new)
    complete = [j for j, null in zip(new, missing.T, strict=True) if not null[eras.is_new].any()]
    return Layout(
        old=old if seen is None else eras.schema.positions(seen, "The fitted trunk"),
        new=new,
        complete=complete,
        flagged=not (missing == ~eras.is_new[:, None]).all(axis=0).any(),
        optional=not new or missing[eras.is_new].all(axis=1).sum() >= FEWEST_ROWS,
        missing=eras.missing,
    )


def _learner(model: Any, name: str) -> Any:
    """Return the learner that this option names, or the default."""
    learner = getattr(model, name)
    if learner is None:
        return default_learner(is_classifier(model))
    check_stage(learner, name)
    if name != "branch" and role_of(learner) not in (role_of(model), "other"):
        raise ValueError(f"{name} is a {role_of(learner)}. Pass a {role_of(model)}.")
    return learner


def _checked_share(model: Any) -> float | None:
    """Check the options, and return the branch's fixed share, or None if the blend is learned."""
    for name, choices in CHOICES.items():
        if (given := getattr(model, name)) not in choices:
            raise ValueError(f"{name} must be one of {listed(choices)}, not {given!r}.")
    if model.learning_rate != "auto":
        check_rate(model.learning_rate)
    if model.combine == "auto":
        return None
    share = 0.5 if model.combine == "average" else model.combine
    if not isinstance(share, Real) or not 0 <= float(share) <= 1 or model.method == "offset":
        raise ValueError(
            'combine must be "auto" or, for the adaboost branch, "average" or a number from 0 '
            f"to 1. It is {model.combine!r}, with method={model.method!r}."
        )
    return float(share)


# Which learner fits each part


def default_learner(classify: bool) -> SuperLearner:
    return SuperLearnerClassifier() if classify else SuperLearnerRegressor()


def predicts_otherwise(learner: Any, loss: Loss) -> bool:
    """Whether the learner predicts something else than the loss asks, as a mean for a quantile."""
    return (traits(learner).loss or loss).estimand != loss.estimand


def all_rows_learner(trunk: Any, scope: Scope) -> Any:
    """Return the trunk's learner if it can take the new columns and their nulls, or the default."""
    classify = scope.classes is not None
    if traits(trunk).is_function_pair or isinstance(trunk, FrozenEstimator):
        return default_learner(classify)
    if any(
        refers_to_columns(part) or (is_a(part, "preprocessing.FunctionTransformer") and part.func)
        for part in estimators_in(trunk).values()
    ) or any(traits(each).is_function_pair for each in trunk.get_params().values()):
        return default_learner(classify)
    if _takes_raw_columns(trunk, scope):
        return trunk
    keeps_nulls = hasattr(trunk, "__sklearn_tags__") and get_tags(trunk).input_tags.allow_nan
    return chain(Treatment(imputation="keep" if keeps_nulls else "mean"), trunk)


def _takes_raw_columns(stage: Any, scope: Scope) -> bool:
    """Whether a Treatment comes before every learner of this stage."""
    if isinstance(stage, Chain | Pipeline):
        return _takes_raw_columns(stage[0], scope)
    if isinstance(stage, SuperLearner):
        return all(_takes_raw_columns(each, scope) for each in stage.candidates(scope).values())
    return isinstance(stage, Treatment)
