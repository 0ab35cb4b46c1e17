"""When two pieces of work are the same: within a call, and on disk between calls."""

import dis
import importlib
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
from sklearn.frozen import FrozenEstimator

_PLAIN = (type(None), bool, int, float, str, bytes)


def describe(thing: Any, other: Callable[[Any], Hashable]) -> Hashable:
    """A key that is equal for equal arguments. `other` names what has no structure to compare."""
    if isinstance(thing, _PLAIN):
        return type(thing).__name__, thing
    if type(thing) in (list, tuple):
        return type(thing).__name__, *(describe(item, other) for item in thing)
    if type(thing) is dict:
        return "dict", describe(list(thing.items()), other)
    if hasattr(thing, "get_params") and not isinstance(thing, type | FrozenEstimator):
        # These survive `clone` beside the parameters, and change what a fit does.
        output = getattr(thing, "_sklearn_output_config", None)
        requests = str(getattr(thing, "_metadata_request", ""))
        parts = [thing.get_params(deep=False), output, requests]
        return other(type(thing)), describe(parts, other)
    return other(thing)


def fingerprint(thing: Any, seen: tuple[int, ...] = ()) -> Hashable:
    """Name a thing by its content, in any process.

    Pickle names functions and classes by their import path, which would hide an edit. So a
    user's code counts by its bytecode and the values it refers to, and a library by its version.
    """
    if id(thing) in seen:
        return "cycle"

    def content(*parts: Any) -> Hashable:
        return describe(parts, partial(fingerprint, seen=(*seen, id(thing))))

    if isinstance(thing, ModuleType):
        return thing.__name__, _version(thing.__name__)
    if isinstance(thing, CodeType):
        return content(thing.co_code, thing.co_consts, thing.co_names)
    if isinstance(thing, set | frozenset):
        return tuple(sorted(repr(content(item)) for item in thing))
    if isinstance(thing, MethodType):
        return content(thing.__func__, thing.__self__)
    if hasattr(thing, "cache_info"):
        return content(thing.__wrapped__)
    if isinstance(thing, partial):
        return content(thing.func, thing.args, thing.keywords)
    if isinstance(thing, type | FunctionType):
        version = _version(thing.__module__)
        code = [] if version else _code(thing)
        return content(thing.__module__, thing.__qualname__, version, code)
    module = type(thing).__module__
    holds_code = any(
        isinstance(v, FunctionType | partial) for v in getattr(thing, "__dict__", {}).values()
    )  # as a scorer does
    if hasattr(thing, "__dict__") and (
        holds_code or hasattr(thing, "fit_model") or not _version(module)
    ):
        return content(type(thing), vars(thing))
    return content(type(thing)), joblib.hash(thing)


def _code(thing: Any) -> list[Any]:
    if isinstance(thing, type):
        members = {
            name: getattr(value, "__func__", None) or getattr(value, "fget", value)
            for name, value in vars(thing).items()
        }
        kinds = (*_PLAIN, FunctionType, tuple, list, dict)
        own = {
            name: value
            for name, value in members.items()
            if isinstance(value, FunctionType) or (isinstance(value, kinds) and name[:2] != "__")
        }
        return [own, thing.__bases__]
    closure = [cell.cell_contents for cell in thing.__closure__ or ()]
    steps = list(_instructions(thing.__code__))
    names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
    used = [thing.__globals__.get(name) for name in names]
    for step in steps:
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # optional and relative imports
                used.append(importlib.import_module(step.argval))
    modules: list[ModuleType] = []
    for value in chain(closure, used):  # `used` grows, to follow `package.module.function`
        if isinstance(value, ModuleType) and not _version(value.__name__) and value not in modules:
            modules.append(value)
            used.extend(vars(value).get(name) for name in names)
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, closure, used]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from _instructions(const)


def _version(module: str | None) -> str:
    """The version of the library that holds a module, or "" for a user's own code."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:
        return sys.version
    loaded = sys.modules.get(package)
    installed = package == "nestfit" or "-packages" in (getattr(loaded, "__file__", "") or "")
    return str(getattr(loaded, "__version__", "installed")) if installed else ""
