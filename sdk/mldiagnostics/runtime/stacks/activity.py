"""What a stack is doing: working, waiting, or a task that takes long by nature, such as compiling.

The frameworks say what their own functions mean. Here are the rules for the user's code.
"""

from __future__ import annotations

import dis
import functools
import re
import sys
from types import CodeType, FrameType

from mldiagnostics.runtime import frameworks
from mldiagnostics.runtime.stacks import live
from mldiagnostics.runtime.stacks.frames import Frame, Owner, owner_of, package_of, users_index
from mldiagnostics.spool_types import Activity

# Patterns for the names of functions.
_LONG_TASKS: dict[Activity, str] = {
    "checkpoint": r"_*((maybe_|do_|async_|run_)?(checkpoint|ckpt|save)"
    r"|\w*(save|write|restore|load|wait_for)\w*(checkpoint|ckpt|state|model|params|weights)\w*"
    r"|(checkpoint|ckpt)_(save|write|restore|load)\w*|savez\w*|wait_until_finished)",
    "evaluate": r"_*(maybe_|do_|run_)?((eval|evaluate|evaluation|validation)(_\w+)?"
    r"|validate(_(model|loop|epoch|one_epoch))?)",  # `validate_batch` checks data
}
_WAITING_FUNCTION = r"\w*(barrier|all_?reduce|all_?gather)|_*wait_for_(peers|others|all\w*)"

_compiled_at: set[Frame] = set()
"""The user's lines that call compiled code. Such a call shows no Python frame of its own while it blocks."""


def note_compilation() -> None:
    """Called by a framework, on the thread that compiled."""
    stack = live.as_frames(live.callers(sys._getframe()))
    if stack and len(_compiled_at) < 4096:
        _compiled_at.add(stack[users_index(stack)])


def activity_of(stack: list[Frame], own: int, running: FrameType) -> Activity:
    """`own` is the place of the user's frame in the stack, and `running` is that frame as Python has it."""
    activities = [_of_function(frame.file, frame.function) for frame in stack]
    for activity in activities:
        if activity not in (None, "wait"):
            return activity
    if "wait" in activities[:own] or any(_is_named_for_waiting(frame.function) for frame in stack[: own + 1]):
        return "wait"
    if own and stack[0].owner is Owner.LIBRARY:  # it is in some other library, whatever else the line calls
        return "work"
    names = _names_on(running.f_code, stack[own].line)
    variables = running.f_globals  # not its locals: reading them would keep them alive
    waits = any(framework.line_waits(names, variables) for framework in frameworks.FRAMEWORKS)
    return "wait" if waits or stack[own] in _compiled_at else "work"


@functools.lru_cache(maxsize=4096)
def _of_function(file: str, function: str) -> Activity | None:
    if function == "_export_profile":  # ours, in `core.xprof`
        return "profile"
    answers = (framework.activity(package_of(file), file, function) for framework in frameworks.FRAMEWORKS)
    known = next(filter(None, answers), None)
    if known in (None, "wait") and (owner_of(file) is not Owner.FRAMEWORK or function.startswith("save")):
        return next((task for task, pattern in _LONG_TASKS.items() if re.fullmatch(pattern, function)), known)
    return known


@functools.lru_cache(maxsize=4096)
def _is_named_for_waiting(function: str) -> bool:
    return bool(re.fullmatch(_WAITING_FUNCTION, function))


@functools.lru_cache(maxsize=4096)
def _names_on(code: CodeType, line: int) -> frozenset[str]:
    """The names that a line loads. They come from the bytecode, since the source may not be there."""
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    named = (
        each for each in dis.get_instructions(code) if each.opcode in dis.hasname and "LOAD" in each.opname
    )
    return frozenset(each.argval for each in named if any(each.offset in span for span in spans))
