"""Built-in members and libraries by name, and the parameters that a user sets on them."""

from collections.abc import Mapping, Sequence
from functools import cache
from inspect import signature
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import numpy as np

from nestfit.data.names import listed
from nestfit.engine.composite import named
from nestfit.models.libraries import LIBRARIES, MEMBERS, Size
from nestfit.models.staged import Learner
from nestfit.treatment.coders import BUILT_IN

LIBRARY_NAMES = [name or "default" for name in LIBRARIES]
# Between them, tables of these sizes get every member that a library has.
SIZES = [Size(rows, 1, columns=columns) for rows in (100, 10**4, 10**6) for columns in (5, 5_000)]
RANGES = {
    "learning_rate": (1e-9, np.inf),
    "dropout": (0, 0.9),
    "column_share": (0, 1),
    "leaves": (2, 2**17),
}


def read_members(members: Any) -> dict[str, Any]:
    """Read `members=` as a dict of stages and of the names of built-in members and libraries."""
    members = "default" if members is None else members
    if not isinstance(members, Mapping):
        items = members if isinstance(members, list | tuple) else [members]
        members = [(item, item) if isinstance(item, str) else item for item in items]
    found, known = named(members, "members"), [*LIBRARY_NAMES, *MEMBERS]
    if unknown := [each for each in found.values() if isinstance(each, str) and each not in known]:
        raise ValueError(
            f"members must be stages, a library ({listed(LIBRARY_NAMES)}) or built-in members "
            f"({listed(MEMBERS, most=len(MEMBERS))}), not {listed(unknown)}."
        )
    if len(libraries := [each for each in found.values() if is_library(each)]) > 1:
        raise ValueError(f"members has the libraries {listed(libraries)}. Choose one.")
    return found


def is_library(member: Any) -> bool:
    return isinstance(member, str) and member in LIBRARY_NAMES


def _library(name: str, size: Size) -> dict[str, Learner]:
    return LIBRARIES[None if name == "default" else name](size)


def learners_named(members: dict[str, Any], size: Size, params: Any) -> dict[str, Any]:
    """Put learners for this size, with these `member_params`, in place of the names."""
    found: dict[str, Any] = {}
    for name, member in members.items():
        if is_library(member):
            taken = _learners_at_any_size(member)
            if clashes := [n for n, each in members.items() if n in taken and each != n]:
                raise ValueError(f"The library has members named {listed(clashes)}. Rename yours.")
            found |= _library(member, size)
        else:
            found.setdefault(name, MEMBERS[member](size) if isinstance(member, str) else member)

    if not isinstance(params, Mapping | None):
        raise TypeError(
            f'member_params must be a dict, such as {{"booster__learning_rate": 0.05}}, '
            f"not {params!r}."
        )
    built_in = [name for name in found if isinstance(members.get(name, ""), str)]
    for key, value in (params or {}).items():
        name, _, parameter = str(key).partition("__")
        if name not in built_in:
            raise ValueError(
                f"{key!r} is set, but on this table the built-in members are "
                f"{listed(built_in) or 'none'}. To have another, name it in members."
            )
        _check_value(found[name], key, parameter, value)
        found[name].set_params(**{parameter: value})
    return found


def _check_value(learner: Learner, key: str, parameter: str, value: Any) -> None:
    """Raise unless the learner has this parameter, and the value suits its annotation."""
    known = signature(type(learner)).parameters
    if parameter not in known:
        raise ValueError(f"Invalid parameter {key!r}. That member has {listed(known, len(known))}.")
    kind, default = known[parameter].annotation, known[parameter].default
    if value is None and default is None:
        return
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    may_be_zero = kind is float or default == 0
    _check_as(kind, key, value, RANGES.get(parameter, (0 if may_be_zero else 1, np.inf)))
    if parameter == "omit" and (unknown := [each for each in value if each not in BUILT_IN]):
        raise ValueError(
            f"{key} takes coders, not {listed(unknown)}. Choose from "
            f"{listed(BUILT_IN, len(BUILT_IN))}. To leave out a column, drop it from X."
        )


def _check_as(kind: Any, key: str, value: Any, bounds: tuple[float, float]) -> None:
    """Raise unless the value is of this type, and its numbers lie within the bounds."""
    if kind is float or kind is int:
        wanted = f"a {'whole ' * (kind is int)}number from {bounds[0]} to {bounds[1]}"
        is_number = isinstance(value, Integral if kind is int else Real)
        valid = is_number and bounds[0] <= float(value) <= bounds[1]
    elif get_origin(kind) is Literal:
        wanted, valid = f"one of {listed(get_args(kind), most=20)}", value in get_args(kind)
    else:
        plain = get_origin(kind) or kind
        wanted = {bool: "True or False", dict: "a dict", Sequence: "a list"}.get(plain, str(plain))
        valid = isinstance(value, plain | np.bool_) and isinstance(value, str) == (plain is str)
    if not valid:
        raise ValueError(f"{key} must be {wanted}, not {value!r}.")
    if get_origin(kind) in (dict, Sequence):
        for item in value:
            _check_as(get_args(kind)[0], f"Each entry of {key}", item, bounds)


def built_in_parameters(members: dict[str, Any]) -> list[str]:
    """The keys, such as "booster__learning_rate", that reach these members' built-in learners."""
    by_member = _parameters_by_member(members)
    return [f"{name}__{key}" for name, keys in by_member.items() for key in keys]


def _parameters_by_member(members: dict[str, Any]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, member in members.items():
        if isinstance(member, str):
            learners = _learners_at_any_size(member)
            found |= learners if is_library(member) else {name: learners[member]}
    return found


@cache
def _learners_at_any_size(name: str) -> dict[str, list[str]]:
    """The parameters of each learner that a library's name, or a member's, can stand for."""
    learners: dict[str, Learner] = {}
    for size in SIZES:
        learners |= _library(name, size) if is_library(name) else {name: MEMBERS[name](size)}
    return {name: list(learner.get_params(deep=False)) for name, learner in learners.items()}
