"""Notices that a user's functions were edited between a run and its resumption."""

import dis
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

Digests = dict[str, dict[str, str]]
"""A digest for each named part of the settings, under the version of Python that compiled it."""

_PYTHON = f"python {sys.version_info.major}.{sys.version_info.minor}"
# Upgrading a library is no edit.
_LIBRARIES = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
# The data has a fingerprint, and a callback is what one mends before resuming.
_UNWATCHED = ("load_data", "callbacks")
# These depend on how lines are broken, and on whether an import stands in the same cell.
_INCIDENTAL = ("NOP", "PUSH_NULL", "EXTENDED_ARG")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


def digest_code(settings: BaseModel | Mapping[str, Any], **more: Any) -> Digests:
    """Return digests of the user's code in a config, with the helpers and numbers it names."""
    parts = _fields(settings)
    parts = _fields(parts.pop("hyperparameters", {})) | parts | more
    facts = {name: [*_facts(part, {})] for name, part in parts.items() if name not in _UNWATCHED}
    return {
        _PYTHON: {
            name: hashlib.sha256(repr(found).encode()).hexdigest()[:16]
            for name, found in facts.items()
            if found
        }
    }


def to_record(stored: Mapping[str, Any], now: Digests) -> Digests | None:
    """Return what to store as `code`. Once a user has set that to null, it stays so."""
    return None if stored.get("code", {}) is None else now


def describe_edits(stored: Mapping[str, Any], now: Digests | None, file: str) -> list[str]:
    """Return a sentence if the digests differ from those of the record in `file`."""
    before, after = ((each or {}).get(_PYTHON, {}) for each in (stored.get("code"), now))
    edited = " and ".join(name for name in after if before.get(name, after[name]) != after[name])
    sentence = (
        f"the code of {edited}, or a number that it names, has changed. "
        f'If that changes no score, set "code" to null in {file}.'
    )
    return [sentence] if edited else []


def _fields(settings: BaseModel | Mapping[str, Any]) -> dict[str, Any]:
    return dict(iter(settings)) if isinstance(settings, BaseModel) else dict(settings)


def _facts(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, str | int | float | None) or id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, types.FunctionType) and _is_users_own(value.__globals__):
        yield from _facts_of_function(value, seen)
    else:
        for part in _parts(value):
            yield from _facts(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping | BaseModel):
        return [*_fields(value).values()]
    if isinstance(value, list | tuple):
        return [*value]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.isclass(value):
        members = [member for each in value.__mro__ for _, member in sorted(vars(each).items())]
        return [
            m for m in members if isinstance(m, types.FunctionType | staticmethod | classmethod)
        ]
    inner = getattr(value, "__func__", None) or getattr(value, "__wrapped__", None)
    return [type(value) if inner is None else inner]


def _is_users_own(namespace: Mapping[str, Any]) -> bool:
    """Judge by the module's names, which stay the same when a function is sent to a worker."""
    package = str(namespace.get("__name__")).partition(".")[0]
    is_known = package == "nasrun" or package in sys.builtin_module_names
    return not is_known and not str(namespace.get("__file__")).startswith(_LIBRARIES)


def _facts_of_function(function: types.FunctionType, seen: dict[int, Any]) -> Iterator[Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    named = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    assigned, path = set(), ""
    for code in _with_inner(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname in _INCIDENTAL:
                continue
            if step.opname == "LOAD_GLOBAL":
                path = step.argval
                named[path] = function.__globals__.get(path)
            elif step.opname in _ATTRIBUTE and inspect.ismodule(module := named.get(path)):
                path += f".{step.argval}"
                named[path] = vars(module).get(step.argval) if _is_users_own(vars(module)) else None
            elif step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
                assigned.add(step.argval)  # a counter, not a constant
            yield _meaning(step, code)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    constants = [each for name, each in named.items() if name.split(".")[-1] not in assigned]
    for value in [*defaults, *constants]:
        if isinstance(value, int | float):
            yield value
        elif callable(value):
            yield from _facts(value, seen)


def _meaning(step: dis.Instruction, code: types.CodeType) -> Any:
    if step.opname in _ATTRIBUTE:
        return step.argval
    operand = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
    if isinstance(operand, frozenset):  # its order differs between processes
        return sorted(map(repr, operand))
    return step.opname, None if inspect.iscode(operand) or step.opcode in dis.hasjrel else operand


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _with_inner(inner)
