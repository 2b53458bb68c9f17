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

Digests = dict[str, dict[str, str]]
"""A digest for each named part of the settings, under the version of Python that compiled it."""

_PYTHON = f"python {sys.version_info.major}.{sys.version_info.minor}"
# Upgrading a library is no edit.
_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    "<frozen",
)
# The data has a fingerprint, and a callback is what one mends before resuming.
_UNWATCHED = ("load_data", "callbacks")


def digest_code(settings: Mapping[str, Any]) -> Digests:
    """Return digests of the user's code in a config, with the helpers and numbers it names."""
    parts = {**settings.get("hyperparameters", {}), **settings, "hyperparameters": None}
    facts = {name: [*_facts(part, {})] for name, part in parts.items() if name not in _UNWATCHED}
    return {
        _PYTHON: {
            name: hashlib.sha256(repr(found).encode()).hexdigest()[:16]
            for name, found in facts.items()
            if found
        }
    }


def describe_edits(stored: Digests, now: Digests, record: str) -> list[str]:
    """Return a sentence if the digests differ from those in the file `record`."""
    before, after = stored.get(_PYTHON, {}), now.get(_PYTHON, {})
    edited = [name for name in after if before.get(name, after[name]) != after[name]]
    advice = f'If that changes no score, delete "code" from {record}.'
    return [f"the code of {' and '.join(edited)} was edited. {advice}"] if edited else []


def _facts(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, str | int | float | None) or id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, types.FunctionType) and _is_users_own(value):
        yield from _facts_of_function(value, seen)
    else:
        for part in _parts(value):
            yield from _facts(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value.values()]
    if isinstance(value, list | tuple):
        return [*value]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.isclass(value):
        members = [sorted(vars(each).items()) for each in value.__mro__]
        return [member for own in members for _, member in own if inspect.isfunction(member)]
    inner = getattr(value, "__func__", None) or getattr(value, "__wrapped__", None)
    return [type(value) if inner is None else inner]


def _is_users_own(function: types.FunctionType) -> bool:
    is_ours = (function.__module__ or "").partition(".")[0] == "nasrun"
    return not is_ours and not function.__code__.co_filename.startswith(_LIBRARIES)


def _facts_of_function(function: types.FunctionType, seen: dict[int, Any]) -> Iterator[Any]:
    named = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    named += [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    for code in _with_inner(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                named.append(function.__globals__.get(step.argval))
            if isinstance(step.argval, frozenset):  # its order differs between processes
                yield sorted(map(repr, step.argval))
            elif step.opname != "NOP" and not inspect.iscode(step.argval):
                # Where a jump lands depends on how the lines are broken.
                yield step.opname, None if step.opcode in dis.hasjrel else step.argrepr
    for value in named:
        if isinstance(value, int | float):
            yield value
        elif callable(value):
            yield from _facts(value, seen)


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _with_inner(inner)
