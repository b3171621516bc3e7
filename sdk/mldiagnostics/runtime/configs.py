"""Configs, in whatever form people keep them, as JSON without secrets."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import json
import math
import operator
import os
import types
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from enum import Enum
from typing import Any

from mldiagnostics.runtime import frameworks
from mldiagnostics.runtime.safety import secrets
from mldiagnostics.runtime.safety.notices import warn_once
from mldiagnostics.runtime.safety.text import as_text

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_DIGITS = 4000  # JSON parsers refuse longer numbers

# Of absl's flags, MaxText, named tuples, pydantic, transformers, and others that follow them.
_AS_DICT = ("flag_values_dict", "get_keys", "_asdict", "model_dump", "to_dict", "as_dict")

Read = Callable[[], Any]
"""Gives one value. Each is read by itself, because a config library may raise for one that is not set."""


def as_json(configs: object, what: str = "configs") -> dict[str, Any]:
    """A copy without secrets. Past `MAX_BYTES`, the largest entries are left out."""
    if isinstance(configs, str):
        with contextlib.suppress(ValueError):
            configs = json.loads(configs)
    secrets.remember_environment()
    plain = {} if configs is None else _Converter().convert(lambda: configs, (), "")
    if not isinstance(plain, dict):
        plain = {"value": plain}
    sizes = {key: len(json.dumps({key: value})) for key, value in plain.items()}
    total, left_out = sum(sizes.values()), []
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if total <= MAX_BYTES:
            break
        total -= sizes[key]
        left_out.append(key)
        del plain[key]
    if left_out:
        named = ", ".join(repr(key[:60]) for key in left_out[:5])
        warn_once(
            f"size of {what}", f"{what} exceed 1 MiB, so the {len(left_out)} largest are left out: {named}"
        )
    return plain


class _Converter:
    def __init__(self) -> None:
        self._values = 0

    def convert(self, read: Read, parents: tuple[int, ...], secret_name: str) -> Any:
        """`secret_name` is the name, its own or that of something around it, that makes it a secret."""
        self._values += 1
        if len(parents) > MAX_DEPTH or (self._values > MAX_VALUES and len(parents) > 1):
            warn_once(
                "config limits", f"configs are cut off past {MAX_DEPTH} levels or {MAX_VALUES:,} values"
            )
            return "[cut off]"
        try:
            if id(value := read()) in parents:
                return "[refers to itself]"
            return self._convert(value, (*parents, id(value)), secret_name)
        except Exception as error:  # the user's own code ran; one entry must not take the others along
            return f"[unreadable: {type(error).__name__}]"

    def _convert(self, value: Any, parents: tuple[int, ...], secret_name: str) -> Any:
        if isinstance(value, Enum):
            value = value.value if isinstance(value.value, str) else value.name
        if value is None or isinstance(value, int | float | str | bytes | bytearray | range):
            return _leaf(value, secret_name)
        if hasattr(type(value), "tolist") and hasattr(value, "shape"):
            if math.prod(value.shape) <= 1024 and _can_read_now(value):
                return self.convert(value.tolist, parents, secret_name)
            return f"{value.dtype}{list(value.shape)}"  # reading it would wait for the device
        if (fields := _fields(value, outermost=len(parents) == 1)) is not None:
            return self._dict(fields, parents, secret_name)
        if isinstance(value, Set):
            value = sorted(value, key=str)
        if isinstance(value, Sequence):
            return self._list(value, parents, secret_name)
        return _leaf(value, secret_name)

    def _dict(self, fields: dict[str, Read], parents: tuple[int, ...], secret_name: str) -> dict[str, Any]:
        label = next((read for key, read in fields.items() if key.lower() in ("name", "key")), None)
        paired = label and any(key.lower() == "value" for key in fields)  # as Kubernetes writes variables
        found = {}
        for key, read in fields.items():
            name = self.convert(label, parents, "") if label and paired and key.lower() == "value" else key
            found[secrets.redact(key)] = self.convert(read, parents, _secret(name) or secret_name)
        return found

    def _list(self, items: Sequence[Any], parents: tuple[int, ...], secret_name: str) -> list[Any]:
        """An item is named by the one before it: a flag of a command line, or the first of a pair."""
        found: list[Any] = []
        for index in range(len(items)):
            read, before = functools.partial(operator.getitem, items, index), found[-1] if found else None
            names = isinstance(before, str) and (before.startswith("-") or len(items) == 2)
            name = _secret(before) if names and not {*"= "} & {*str(before)} else ""
            if name and isinstance(item := self.convert(read, parents, ""), str) and item.startswith("--"):
                name = ""  # the flag before it was a switch
            found.append(self.convert(read, parents, name or secret_name))
        return found


def _can_read_now(array: Any) -> bool:
    if framework := frameworks.of_array(array):
        return framework.can_read_now(array)
    return type(array).__module__ == "numpy"


def _secret(name: object) -> str:
    return name if isinstance(name, str) and secrets.names_a_secret(name) else ""


def _leaf(value: Any, secret_name: str) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        value = int(value) if value.bit_length() < 3.3 * MAX_DIGITS else hex(value)
    elif isinstance(value, float):
        value = float(value) if math.isfinite(value) else json.dumps(value)
    else:
        value = as_text(_described(value))
    if secret_name and value != "" and secrets.hides(secret_name, value):
        secrets.remember(str(value))
        return secrets.REDACTED
    return secrets.redact(value) if isinstance(value, str) else value


def _fields(value: Any, outermost: bool) -> dict[str, Read] | None:
    """None unless it is made of named values. What was given as the configs is, whatever its class."""
    kind = type(value)

    def by(getter: Callable[[Any, Any], Any], keys: Iterable[Any]) -> dict[str, Read]:
        return {as_text(key): functools.partial(getter, value, key) for key in keys}

    if isinstance(value, type | types.ModuleType):  # a class or a module that is used as a namespace
        return by(getattr, filter(functools.partial(_is_setting, value), dir(value))) if outermost else None
    if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
        return by(operator.getitem, value.keys())
    if dataclasses.is_dataclass(value):
        return by(getattr, (field.name for field in dataclasses.fields(value)))
    if hasattr(kind, "__attrs_attrs__"):
        return by(getattr, (field.name for field in kind.__attrs_attrs__))
    for method in _AS_DICT:
        if callable(getattr(kind, method, None)):
            with contextlib.suppress(Exception):  # then its attributes may still be read one by one
                return _fields(dict(getattr(value, method)()), outermost)
            outermost = True
    if isinstance(value, types.SimpleNamespace) or kind.__name__ == "Namespace":
        return by(getattr, vars(value))
    if not isinstance(value, Sequence | Set) and (
        outermost or kind.__repr__.__qualname__ == "object.__repr__"
    ):
        own = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
        own += [name for name in dir(kind) if _is_setting(kind, name)] if outermost else []
        return by(getattr, (name for name in own if not name.startswith("_"))) or None
    return None


def _is_setting(namespace: object, name: str) -> bool:
    """Not a method, an import, or a property, which could do any amount of work."""
    value = getattr(namespace, name, None)
    code = callable(value) or hasattr(type(value), "__get__") or isinstance(value, types.ModuleType)
    return not (code or name.startswith("_"))


def _described(value: Any) -> object:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, type | types.FunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    return value
