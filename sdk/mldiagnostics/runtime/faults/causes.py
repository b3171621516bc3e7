"""From an exception to the one that started it, and to the user's line. No frame is kept alive here."""

from __future__ import annotations

import linecache
from traceback import FrameSummary, TracebackException
from typing import Any

from mldiagnostics.runtime.safety import secrets
from mldiagnostics.runtime.safety.text import as_text
from mldiagnostics.runtime.stacks.frames import MAX_FRAMES, frame_at, owners_of, users_index
from mldiagnostics.spool_types import Fault

MAX_MESSAGE = 4096
MAX_TRACEBACK = 2**16
MAX_CHAIN = 32


def summary(error: BaseException) -> TracebackException:
    return TracebackException.from_exception(error, lookup_lines=False)


def type_name(error: TracebackException) -> str:
    """Python 3.13 has deprecated `exc_type`."""
    return str(getattr(error, "exc_type_str", None) or error.exc_type.__name__).rpartition(".")[2]


def fault(error: TracebackException, time: float) -> Fault:
    secrets.remember_environment()
    root, summaries = _root(error)
    stack = [frame_at(each.filename, each.lineno or 0, each.name) for each in reversed(summaries)]
    own = users_index(stack)
    skipped = max(0, own - MAX_FRAMES + 8)  # a deep library must not push the user's line out
    kept = stack[skipped : skipped + MAX_FRAMES]
    return {
        "time": time,
        "type": type_name(root)[:200],
        "message": stored(str(root), MAX_MESSAGE),
        "location": str(stack[own]) if stack else None,
        "owner": stack[own].owner.value if stack else None,
        "stack": [str(frame) for frame in kept],
        "owners": owners_of(kept),
        "traceback": stored("".join(error.format()), MAX_TRACEBACK),
    }


def stored(text: str, limit: int) -> str:
    """Secrets go before it is cut to its length, since half of one would not be recognised."""
    return _shortened(secrets.redact(as_text(_shortened(text, 4 * limit))), limit)


def _shortened(text: str, limit: int) -> str:
    half = limit // 2 - 20
    return text if len(text) <= limit else f"{text[:half]}\n[... cut here ...]\n{text[-half:]}"


def _root(error: TracebackException) -> tuple[TracebackException, list[FrameSummary]]:
    """The exception that started it, with all the frames that led there, the outermost first."""
    root, frames = error, list(error.stack)
    for _ in range(MAX_CHAIN):
        if (earlier := _earlier(error, frames)) is None:
            break
        error = earlier
        # Libraries attach exceptions that only carry a traceback: unfiltered, or of another process.
        if error.stack and "StackTrace" not in type_name(error):
            root, frames = error, [*frames[: _catching_frame(frames, error)], *error.stack]
    return root, frames


def _earlier(error: TracebackException, frames: list[FrameSummary]) -> TracebackException | None:
    if members := getattr(error, "exceptions", None):
        return next(iter(members))  # type: ignore[no-any-return]
    if error.__cause__ or error.__suppress_context__:
        return error.__cause__
    context = error.__context__
    return context if context and context.stack and _was_fatal(context, error, frames) else None


def _catching_frame(frames: list[FrameSummary], caught: TracebackException) -> int | None:
    place = (caught.stack[0].filename, caught.stack[0].name)
    return next(
        (i for i in reversed(range(len(frames))) if (frames[i].filename, frames[i].name) == place), None
    )


def _was_fatal(context: TracebackException, error: TracebackException, frames: list[FrameSummary]) -> bool:
    """Whether the exception that was being handled would have ended the program anyway.

    It would in a `finally`, or in a handler that ends by raising or exiting. It would not in a
    fallback such as `except FileNotFoundError: train_from_scratch()`, whose own failure is the news.
    """
    import ast

    if (index := _catching_frame(frames, context)) is None or type_name(context) == "GeneratorExit":
        return False
    depth, handling = len(frames) - 1 - index, frames[index]
    if type_name(error) == "SystemExit" and depth <= 1:  # in the handler, or in a helper like `die`
        return True
    try:
        tree = ast.parse("".join(linecache.getlines(handling.filename)))
    except (SyntaxError, ValueError):
        tree = ast.parse("")
    if not tree.body:  # there is no source, as with `python -c`
        return depth == 0

    def holds(statements: list[Any], frame: FrameSummary) -> bool:
        return any(each.lineno <= (frame.lineno or 0) <= each.end_lineno for each in statements)

    def leaves(statement: ast.stmt) -> bool:
        called = (
            statement.value.func
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
            else None
        )
        return isinstance(statement, ast.Raise) or bool(called and ast.unparse(called).endswith("exit"))

    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and holds(node.body, context.stack[0]):
            for handler in (each for each in node.handlers if holds([each], handling)):
                raised_here = any(
                    isinstance(n, ast.Raise) and holds([n], handling) for n in ast.walk(handler)
                )
                return raised_here or leaves(handler.body[-1])
    return True
