"""Which line of the user's program a thread is at, and what it is doing there.

Only code objects and line numbers are kept. A frame would keep its arrays alive.
"""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
import threading
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import NamedTuple

from mldiagnostics.runtime import frames as live
from mldiagnostics.runtime import native
from mldiagnostics.runtime.secrets import redact
from mldiagnostics.runtime.text import as_text

MAX_FRAMES = 64
MAX_THREADS = 128

USER, PACKAGE, PLUMBING = range(3)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FRAMEWORKS = {
    "jax",
    "jaxlib",
    "numpy",
    "torch",
    "torch_xla",
    "flax",
    "optax",
    "orbax",
    "tensorflow",
    "keras",
}
_FRAMEWORKS |= {"absl", "hydra", "gevent", "eventlet"}
# Libraries catch and raise exceptions again in such files, to trim their tracebacks.
_TRACEBACK_FILTER = r"/traceback_(util|filter)\w*\.py$"

# These take long by nature. They are told by the names of functions and packages.
_SLOW_CALLS = {
    "checkpoint": r"_*((maybe_|do_|async_|run_)?(checkpoint|ckpt|save)"
    r"|\w*(save|write|restore|load|wait_for)\w*(checkpoint|ckpt|state|model|params|weights)\w*"
    r"|(checkpoint|ckpt)_(save|write|restore|load)\w*|savez\w*|wait_until_finished)",
    "evaluate": r"_*(maybe_|do_|run_)?((eval|evaluate|evaluation|validation)(_\w+)?"
    r"|validate(_(model|loop|epoch|one_epoch))?)",  # `validate_batch` checks data
}
_WAITING_FUNCTION = r"\w*(barrier|all_?reduce|all_?gather)|_*wait_for_(peers|others|all\w*)"
_WAITING_CALLS = {
    "block_until_ready",
    "device_get",
    "item",
    "synchronize",
    "barrier",
    "all_reduce",
    "all_gather",
}

Frame = tuple[CodeType, int]

# Lines at which JAX compiled something. A jitted call that blocks shows no Python frame of its own.
dispatch_lines: set[Frame] = set()


class Position(NamedTuple):
    location: str
    activity: str
    frames: list[Frame]

    def stack(self) -> list[str]:
        return describe(self.frames)


def frames_of(frame: FrameType | None) -> list[Frame]:
    return _places(live.callers(frame))


def _places(frames: list[FrameType]) -> list[Frame]:
    return [(frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno) for frame in frames]


@functools.lru_cache(maxsize=4096)
def label(file: str, line: int, function: str) -> str:
    return as_text(f"{redact(file)[-400:]}:{line} in {redact(function)[:100]}")


def describe(frames: list[Frame]) -> list[str]:
    return [label(code.co_filename, line, code.co_name) for code, line in frames[:MAX_FRAMES]]


@functools.lru_cache(maxsize=4096)
def _package(file: str) -> str:
    """A framework may also be installed from its source tree, as in NVIDIA's images."""
    if found := re.search(r"/(?:site|dist)-packages/([^/]+)", file):
        return found[1]
    for name in _FRAMEWORKS:
        entry = getattr(sys.modules.get(name), "__file__", None) or ""
        if entry.endswith("/__init__.py") and file.startswith(entry.removesuffix("__init__.py")):
            return name
    return ""


@functools.lru_cache(maxsize=4096)
def _ownership(file: str) -> int:
    package = _package(file)
    if file.startswith((_OURS, "<frozen")) or package in _FRAMEWORKS or re.search(_TRACEBACK_FILTER, file):
        return PLUMBING
    if package:  # `python -m MaxText.train` makes an installed package the user's program
        main = getattr(sys.modules.get("__main__"), "__file__", None) or ""
        return USER if package == _package(main) else PACKAGE
    launcher = os.path.dirname(file) == os.path.dirname(sys.executable)
    return PLUMBING if launcher or file.startswith(_STANDARD_LIBRARY) else USER


def users_frame(files: Iterable[str]) -> int:
    """The index of the innermost frame that is most the user's own. `files` are the innermost first."""
    files = list(files)
    ownerships = [_ownership(file) for file in files]
    if (best := min(ownerships)) != PACKAGE:
        return ownerships.index(best)
    # All of it is installed, as behind a console script. The package that was called first is the program.
    packages = [_package(file) if own == PACKAGE else "" for file, own in zip(files, ownerships, strict=True)]
    return packages.index(next(filter(None, reversed(packages))))


@functools.lru_cache(maxsize=4096)
def _function_activity(file: str, function: str) -> str | None:
    package = _package(file)
    if function in ("stop_trace", "_export_profile"):
        return "profile"
    if package == "jax":
        return "compile" if re.search("compile|lower|trace_to_jaxpr", function) else None
    if package == "torch" and re.search("/_(dynamo/convert_frame|inductor/compile_fx)", file):
        return "compile"
    if package in ("orbax", "tensorstore"):
        return "checkpoint"
    return _slow_call(function) if _ownership(file) != PLUMBING or function.startswith("save") else None


def _slow_call(name: str) -> str | None:
    return next((activity for activity, pattern in _SLOW_CALLS.items() if re.fullmatch(pattern, name)), None)


@functools.lru_cache(maxsize=4096)
def _names_on(code: CodeType, line: int) -> frozenset[str]:
    """From the bytecode, since the source may not be there."""
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    named = (
        each for each in dis.get_instructions(code) if each.opcode in dis.hasname and "LOAD" in each.opname
    )
    return frozenset(each.argval for each in named if any(each.offset in span for span in spans))


def _activity(frames: list[Frame], own: int, variables: dict[str, object]) -> str:
    for code, _ in frames:
        if activity := _function_activity(code.co_filename, code.co_name):
            return activity
    inner = [code.co_filename for code, _ in frames[:own]]
    if any(_package(file) == "jax" or re.search("/torch/(distributed|cuda)/", file) for file in inner):
        return "wait"
    if any(re.fullmatch(_WAITING_FUNCTION, code.co_name) for code, _ in frames[: own + 1]):
        return "wait"
    if own and _ownership(inner[0]) == PACKAGE:  # in some other library, whatever else the line calls
        return "work"
    names = _names_on(*frames[own])
    jitted = any(type(variables.get(name)).__name__ == "PjitFunction" for name in names)
    return "wait" if jitted or frames[own] in dispatch_lines or names & _WAITING_CALLS else "work"


def position(thread: int | None) -> Position | None:
    stack = live.callers(live.of_threads().get(thread or 0))
    # While gevent's main greenlet waits, its thread is in the event loop, which says nothing.
    greenlet = getattr(threading.main_thread(), "_greenlet", None)
    if greenlet is not None and all(_ownership(frame.f_code.co_filename) == PLUMBING for frame in stack):
        stack = live.callers(getattr(greenlet, "gr_frame", None)) or stack
    if not (frames := _places(stack)):
        return None
    own = users_frame(code.co_filename for code, _ in frames)
    variables = stack[own].f_globals  # not its locals: reading them would keep them alive
    return Position(describe([frames[own]])[0], _activity(frames, own, variables), frames)


def note_dispatch() -> None:
    """Called by JAX on the thread that compiled."""
    frames = frames_of(sys._getframe())
    if frames and len(dispatch_lines) < 4096:
        dispatch_lines.add(frames[users_frame(code.co_filename for code, _ in frames)])


def all_threads() -> dict[str, list[str]]:
    threads = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks: dict[str, list[str]] = {}
    for ident, frame in list(live.of_threads().items())[-MAX_THREADS:]:
        if ident not in native.ours:
            name = as_text(threads.get(ident, "native"))[:100]
            stacks[name if name not in stacks else f"{name} {ident}"] = describe(frames_of(frame))
    return stacks
