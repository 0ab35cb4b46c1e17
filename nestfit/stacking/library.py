"""A stack's members for one table: the built-in ones, the user's, and the Treatment of each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from nestfit.data.names import listed
from nestfit.data.schema import Schema
from nestfit.engine.chain import Chain, chain
from nestfit.engine.scope import Scope
from nestfit.folds.rows import Rows
from nestfit.learners.adapters import refers_to_columns
from nestfit.learners.parts import estimators_in
from nestfit.learners.stages import role_of, traits, unfitted
from nestfit.models.booster import BoosterClassifier, BoosterRegressor
from nestfit.models.forest import ExtraTrees
from nestfit.models.libraries import LARGE, Size
from nestfit.models.staged import Learner, check_monotone_outcome
from nestfit.stacking.by_name import is_library, learners_named
from nestfit.stacking.forecasters import forecasters
from nestfit.treatment.options import read_monotone, read_roles
from nestfit.treatment.treatment import Treatment

if TYPE_CHECKING:
    from nestfit.stacking.super_learner import SuperLearner

ALL_CODERS = ["auto", "joint", "level", "words"]
QUICK_CODERS = ["clean", "missing", "indicator", "level", "rank", "impact", "text"]
SECOND_LEVEL_ROWS = 2_000  # on fewer, its gain on the folds is mostly what leaks between them
BOOSTERS = BoosterClassifier | BoosterRegressor


def default_booster(classify: bool) -> Any:
    return (BoosterClassifier if classify else BoosterRegressor)()


@dataclass(frozen=True, eq=False)
class Library:
    """The learners of a stack. Those behind one Treatment share its fits."""

    learners: dict[str, Any]
    treatments: dict[str, Treatment]  # of the learners that do not get the stack's own columns
    treatment: Treatment | None  # that of nestfit's own learners, and of the intervals
    repeats: int  # of the folds
    rows: Rows | None = None  # those that it trains on, if there is no time for all
    has_second_level: bool = False

    @classmethod
    def of(cls, stack: "SuperLearner", scope: Scope) -> Self:
        """Read the stack's members and what it says of its columns, and check them."""
        given, columns = stack._expanded(), _declared_columns(stack, scope)
        names = {each for each in given.values() if isinstance(each, str)}
        width = 0 if scope.table is None else scope.table.shape[1]
        size = Size(scope.size, scope.whole_sample.outcome.width, columns=width)
        learners = learners_named(given, size, stack.member_params)
        treated = isinstance(scope.previous_step, Treatment)
        if columns.get("monotone") or (treated and scope.previous_step.monotone):
            learners = _monotone_learners(stack, scope, learners)

        repeats = stack.repeats
        if "thorough" in names and size.rows < LARGE and not scope.is_forward:
            repeats = 3 if repeats == 1 and stack.cv is None else repeats
        if treated:  # the user has chosen the columns
            for name in learners.keys() - stack._own_members().keys():
                if f"{name}__omit" not in (stack.member_params or {}):
                    learners[name].set_params(omit=())
        if scope.is_forward and any(map(is_library, names)):
            learners |= {n: each for n, each in forecasters(learners).items() if n not in learners}
        if treated or not (names or columns):
            return cls(learners, {}, None, repeats)

        shared = Treatment(QUICK_CODERS if names == {"fast"} else ALL_CODERS, **columns)
        plain, treatments = Treatment(**columns), {}
        for name, learner in learners.items():
            if isinstance(learner, Learner) or (columns and isinstance(learner, BOOSTERS)):
                treatments[name] = shared
            elif needs_treatment(learner):
                treatments[name] = plain
            elif columns:
                learners[name] = _declare(unfitted(learner), columns)
        is_free = not (columns.get("monotone") or scope.is_forward)
        if names & {"default", "thorough"} and is_free and size.rows >= SECOND_LEVEL_ROWS:
            return cls(learners, treatments, shared, repeats, has_second_level=True)
        return cls(learners, treatments, next(iter(treatments.values()), plain), repeats)

    @cached_property
    def members(self) -> dict[str, Any]:
        """Each learner as a stage that takes the stack's own columns."""
        return {
            name: chain(self.treatments[name], (name, each)) if name in self.treatments else each
            for name, each in self.learners.items()
        }

    @property
    def shares_columns(self) -> bool:
        """Whether `treatment` feeds a built-in learner, and so numbers the levels."""
        return self.treatment is not None and any(
            isinstance(each, Learner) and self.treatments.get(name) is self.treatment
            for name, each in self.learners.items()
        )

    @property
    def has_forest(self) -> bool:
        return any(isinstance(each, ExtraTrees) for each in self.learners.values())

    def only(self, names: list[str]) -> Self:
        """With these members. A second level comes after all of them."""
        learners = {name: each for name, each in self.learners.items() if name in names}
        is_whole = len(learners) == len(self.learners)
        return replace(self, learners=learners, has_second_level=self.has_second_level and is_whole)


def needs_treatment(member: Any) -> bool:
    """Whether it is a bare learner: one with no step of its own, which refers to no column."""
    return role_of(member) in ("classifier", "regressor") and not any(
        traits(part).is_composite
        or traits(part).is_function_pair
        or role_of(part) == "transformer"
        or isinstance(part, Pipeline | FrozenEstimator)
        or refers_to_columns(part)
        for part in estimators_in(member).values()
    )


def _declared_columns(stack: "SuperLearner", scope: Scope) -> dict[str, Any]:
    """The stack's `categorical`, `text` and `monotone`, if given, as a Treatment's parameters."""
    given = {role: getattr(stack, role) for role in ("categorical", "text", "monotone")}
    given = {role: columns for role, columns in given.items() if columns is not None}
    treated = isinstance(scope.previous_step, Treatment)
    for role in given:
        if scope.table is None and (treated or role == "monotone"):
            raise ValueError(
                f"{role} names raw columns, but the super learner follows another step. Give "
                f"{role}= to an nf.Treatment just before it, or leave out the earlier steps."
            )
    if scope.table is None or not given:
        return given

    # The user's positions also count the exposure column, which the stack's own table lacks.
    own, (observed, exposed) = Schema.of(scope.table), scope.observed()
    whole = Schema.of(observed.table) if exposed and observed.table is not None else own
    exposure = [exposed.name] if exposed and len(whole.names) == len(own.names) + 1 else []
    schema = whole if exposure else own
    name_of = dict(zip((n for n in schema.names if n not in exposure), own.names, strict=True))

    directions = read_monotone(given.pop("monotone", None), schema)
    roles = read_roles(schema, **given, monotone=list(directions), exposure=exposure)
    found: dict[str, Any] = {
        role: [name_of[name] for name in roles if roles[name] == role] for role in given
    }
    found["monotone"] = {name_of[name]: direction for name, direction in directions.items()}
    return {role: columns for role, columns in found.items() if columns}


def _declare(member: Any, columns: Mapping[str, list[str]]) -> Any:
    """Add these columns to those of the Treatment or the stack that a member begins with."""
    first = member
    while isinstance(first, Chain | Pipeline):
        first = first[0]
    params = first.get_params(deep=False) if traits(first).reads_outcome else {}
    if columns.keys() <= params.keys():
        for role, names in columns.items():
            first.set_params(**{role: _as_list(params[role]) + _as_list(names)})
    return member


def _as_list(columns: Any) -> list[Any]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else [*columns]


def _monotone_learners(
    stack: "SuperLearner", scope: Scope, learners: dict[str, Any]
) -> dict[str, Any]:
    """Leave out a library's learners that cannot be monotone, and refuse anything else."""
    check_monotone_outcome(scope.whole_sample.outcome)
    if not isinstance(stack.blender, str):
        raise ValueError(
            "monotone needs a blender given by name, whose weights are never negative. "
            f"A {type(stack.blender).__name__} could reverse the order."
        )
    obeying = {
        name: each
        for name, each in learners.items()
        if isinstance(each, BOOSTERS) or (isinstance(each, Learner) and each.can_be_monotone)
    }
    asked_for = [name for name, each in stack._expanded().items() if not is_library(each)]
    if refused := [name for name in asked_for if name not in obeying]:
        raise ValueError(
            f"monotone cannot be guaranteed for {listed(refused)}. Leave out those members, or "
            "use a library, whose members obey it."
        )
    return obeying
