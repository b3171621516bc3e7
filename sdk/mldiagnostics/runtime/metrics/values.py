"""Metric values as people pass them: copied on the training thread, and read on another."""

from __future__ import annotations

import copy
import dataclasses
import decimal
import functools
import math
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any

from mldiagnostics.runtime import frameworks

MAX_ELEMENTS = 1024

Number = int | float


class Nested(Exception):
    """It holds named values, each of which is a metric of its own."""

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self.items = items


class Unread:
    """Stands in the queue for a value whose read may have to wait for a device."""

    __slots__ = ("arrays", "count", "value")

    def __init__(self, value: Any, count: int, arrays: int = 1) -> None:
        self.value, self.count, self.arrays = value, count, arrays


def count(value: Any) -> int:
    """How many numbers it holds, as far as can be told at a glance."""
    if type(value) is Unread:
        return value.count
    if isinstance(value, (list, tuple, dict)):
        return len(value)
    return int(math.prod(shape)) if (shape := getattr(value, "shape", None)) else 1


def snapshot(value: Any) -> Any:
    """What the value is now: a number, text, None, a flat list of these, or `Unread`. It never waits."""
    kind = type(value)
    if (take := _snapshots.get(kind)) is None:
        take = _snapshot_for(kind)
        if len(_snapshots) < 256:
            _snapshots[kind] = take
    return take(value)


def _checked_count(value: Any) -> int:
    """The queue must not keep a large array alive."""
    if (found := count(value)) > MAX_ELEMENTS:
        raise ValueError(f"it has {found:,} elements; the limit is {MAX_ELEMENTS:,}")
    return found


def _of_text(value: str) -> str:
    if len(value) > 100:
        raise ValueError("it is text, not a number")
    return value


def _of_list(items: Any) -> Any:
    _checked_count(items)
    if set(map(type, items)) <= {float, int}:
        return list(items)
    taken, total = [], 0
    for item in items:
        try:
            taken.append(snapshot(item))
        except Nested:
            raise ValueError("it is a list of dicts; record each under a name of its own") from None
        if (total := total + count(taken[-1])) > MAX_ELEMENTS:
            raise ValueError(f"it has more than {MAX_ELEMENTS:,} elements")
    arrays = sum(each.arrays for each in taken if type(each) is Unread)
    return Unread(taken, total, arrays) if arrays else _flattened(taken)


def _of_numpy(value: Any) -> Any:
    _checked_count(value)
    return _of_list(value.ravel().tolist()) if value.ndim else value.item()


def _of_array(keep: Callable[[Any], Any], array: Any) -> Unread:
    size = _checked_count(array) if getattr(array, "shape", ()) else 1
    return Unread(keep(array), size)


def _of_other(value: Any) -> Unread:
    """Even `float` may wait for a device, so a value of an unknown kind is copied rather than read."""
    size, kind = _checked_count(value), type(value)
    if hasattr(kind, "copy"):
        return Unread(value.copy(), size)
    if hasattr(kind, "__del__"):  # a copy would release what the program still uses
        return Unread(value, size)
    try:
        return Unread(copy.copy(value), size)
    except TypeError:  # as for most types that are written in C
        return Unread(value, size)


def _of_nested(value: Any) -> None:
    if not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise Nested(value)


def _of_variable(variable: Any) -> Any:
    """A model's variable, or a shared one of `multiprocessing`, is a box whose content may be replaced."""
    _checked_count(variable)
    read = next(getattr(variable, name) for name in _VARIABLE_READS if hasattr(type(variable), name))
    value = read() if callable(read) else read
    return _of_other(value) if type(value) is type(variable) else snapshot(value)


_VARIABLE_READS = ("read_value", "get_value", "value")
_snapshots: dict[type, Callable[[Any], Any]] = {}


def _snapshot_for(kind: type) -> Callable[[Any], Any]:
    """By the type and not the instance, since a variable passes on the attributes of the array in it."""
    numpy = sys.modules.get("numpy")
    converts = any(hasattr(kind, name) for name in ("__float__", "__index__", "__array__"))
    keepers = [framework.keeper(kind) for framework in frameworks.FRAMEWORKS]
    choices: list[tuple[object, Callable[[Any], Any]]] = [
        (numpy and issubclass(kind, (numpy.generic, numpy.ndarray)), _of_numpy),
        (issubclass(kind, (numbers.Number, decimal.Decimal, type(None))), lambda value: value),
        (issubclass(kind, str), _of_text),
        (issubclass(kind, (list, tuple, range)), _of_list),
        *((keep, functools.partial(_of_array, keep)) for keep in keepers if keep),
        (issubclass(kind, Mapping), _of_nested),
        (any(hasattr(kind, name) for name in _VARIABLE_READS), _of_variable),
        (dataclasses.is_dataclass(kind) and not converts, _of_nested),
    ]
    return next((take for fits, take in choices if fits), _of_other)


def read(value: Any) -> Any:
    """A snapshot without `Unread`. This may block for as long as a device does, or raise `NotReady`."""
    if type(value) is not Unread:
        return value
    value = value.value
    if isinstance(value, list):
        return _flattened([read(item) for item in value])
    if framework := frameworks.of_array(value):
        value = framework.readable(value)
    if not hasattr(value, "tolist") and hasattr(value, "numpy"):
        value = value.numpy()
    for method in ("tolist", "item"):
        if hasattr(value, method):
            value = getattr(value, method)()
            return _flattened(value) if isinstance(value, list) else value
    if hasattr(value, "__array__"):
        return read(Unread(value.__array__(), 1))
    whole = hasattr(value, "__index__") or hasattr(value, "__int__")
    return int(value) if whole and not hasattr(value, "__float__") else number(value)


def _flattened(items: list[Any]) -> list[Any]:
    return [leaf for item in items for leaf in (_flattened(item) if isinstance(item, list) else [item])]


def number(value: Any) -> Number:
    """Integers stay integers, so that they stay exact."""
    if isinstance(value, int) or (isinstance(value, str) and value.strip().lstrip("+-").isdecimal()):
        return int(value)
    if isinstance(value, complex) or not (isinstance(value, str) or hasattr(value, "__float__")):
        raise ValueError(f"it is {'None' if value is None else 'a ' + type(value).__name__}, not a number")
    return float(value)


def step_number(step: Any) -> Number | None:
    """It may be a fraction, as of an epoch."""
    if step is None or type(step) is int:
        return step
    # One copy for each device, as a function that is mapped over devices returns, is still one step.
    leaves = step if isinstance(step, list) else [step]
    if not leaves or any(leaf != leaves[0] for leaf in leaves[1:]):
        raise ValueError("its step is not one number")
    try:
        found = number(leaves[0])
        return int(found) if found == int(found) else found
    except (ValueError, OverflowError):
        raise ValueError(f"its step, {leaves[0]!r}, is not a finite number") from None
