"""How a program ends: by an exception, or by an exit code that stands for one."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from traceback import TracebackException
from typing import Any, NamedTuple, NoReturn

from mldiagnostics.runtime.faults import causes
from mldiagnostics.runtime.metrics.backlog import backlog
from mldiagnostics.runtime.safety import native
from mldiagnostics.runtime.safety.notices import harmless
from mldiagnostics.spool_types import Fault

EXIT_FOLLOWS = 1.0  # seconds from printing an exception to an exit, for the one to explain the other


class _Printed(NamedTuple):
    error: TracebackException
    time: float
    thread: int


class _Exiting:
    """Lives in the traceback of a `SystemExit`, and so tells whether the program caught that."""

    def __init__(self, watch: FaultWatch, noted: _Printed) -> None:
        self._watch, self._exit = watch, noted

    def __del__(self) -> None:
        if self._watch.exit is not self._exit:
            return
        if sys._getframe().f_back:  # Python code still runs, so it was caught; a launcher may exit for it
            self._watch.exit, self._watch.printed = None, self._exit._replace(time=time.time())
        else:
            self._watch.exit_is_final = True


class FaultWatch:
    """The interpreter leaves an uncaught exception in `sys.last_value`, so that needs no hook."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.of_thread: Fault | None = None
        self.exit: _Printed | None = None
        self.exit_is_final = False
        self.printed: _Printed | None = None
        """The last exception that the program formatted, as launchers do before they exit."""
        self._earlier = id(getattr(sys, "last_value", None))
        self._fault: Fault | None = None

    def install(self, before_sudden_end: Callable[[], None]) -> None:
        self.forget()
        self._watch_exits(before_sudden_end)
        self._watch_threads()
        self._watch_printing()

    def interrupted(self) -> bool:
        return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)

    def fault(self, ended: float | None) -> Fault | None:
        error = getattr(sys, "last_value", None)
        uncaught = error and id(error) != self._earlier and not (self.interrupted() or hasattr(sys, "ps1"))
        if self._fault is None:
            with harmless("read an exception"):
                if uncaught and isinstance(error, BaseException):
                    self._fault = causes.fault(causes.summary(error), time.time())
                elif (exited := self.exit) and (ended or self.exit_is_final):
                    self._fault = causes.fault(exited.error, exited.time)
        return self._fault

    def suspect(self, ended: float) -> Fault | None:
        """What was printed just before an end whose code we did not see, as after `raise SystemExit(1)`."""
        printed = None if self._fault else self._just_printed(ended)
        return printed and causes.fault(printed.error, printed.time)

    def _just_printed(self, before: float) -> _Printed | None:
        """A program that has recorded a value since then has survived it."""
        printed = self.printed
        fresh = (
            printed and printed.error.stack and printed.time > max(before - EXIT_FOLLOWS, backlog.last_call)
        )
        return printed if fresh else None

    def _exit_for(self, status: object) -> TracebackException:
        """The exit as an exception, with what it stands for as its cause or context."""
        error = causes.summary(SystemExit(status))
        caller = sys._getframe(2)
        error.stack = traceback.StackSummary.extract(traceback.walk_stack(caller), lookup_lines=False)
        error.stack.reverse()
        printed = self._just_printed(time.time())
        shown = printed.error if printed and printed.thread == native.ident() else None
        if isinstance(handled := sys.exc_info()[1], Exception | SystemExit):
            error.__context__ = context = causes.summary(handled)
            error.__cause__ = context if shown and str(shown) == str(context) else None
        elif isinstance(status, int):  # as in `sys.exit(main())`; an exit with a message speaks for itself
            error.__cause__ = shown
        return error

    def _watch_exits(self, before_sudden_end: Callable[[], None]) -> None:
        """Exit handlers are not told the code, and `os._exit` runs none."""
        gently, suddenly = sys.exit, os._exit

        def exit_watched(status: Any, noted: _Printed | None) -> NoReturn:
            # This frame is too brief to be sampled. The sampler would keep it, and so `_exiting`, alive.
            _exiting = noted and _Exiting(self, noted)
            gently(status)

        @functools.wraps(gently)
        def exit(status: Any = None, /) -> NoReturn:
            noted = None
            with harmless("note an exit"):
                if threading.current_thread() is threading.main_thread():
                    self.exit = None
                    if status is not None and not (isinstance(status, int) and status == 0):
                        noted = self.exit = _Printed(self._exit_for(status), time.time(), native.ident())
                    else:
                        self.printed = None
            exit_watched(status, noted)

        @functools.wraps(suddenly)
        def _exit(status: int) -> NoReturn:
            with contextlib.suppress(BaseException):  # not even Ctrl-C may keep the process from ending
                if status:
                    self.exit = self.exit or _Printed(self._exit_for(status), time.time(), native.ident())
                self.printed = None
                before_sudden_end()
            suddenly(status)

        sys.exit, os._exit = exit, _exit

    def _watch_threads(self) -> None:
        original = threading.excepthook

        def hook(death: threading.ExceptHookArgs, /) -> None:
            with harmless("note a thread's exception"):
                if isinstance(death.exc_value, Exception) and death.thread:
                    found = causes.fault(causes.summary(death.exc_value), time.time())
                    self.of_thread = {**found, "thread": causes.stored(death.thread.name, 100)}
            original(death)

        threading.excepthook = hook

    def _watch_printing(self) -> None:
        """`traceback.print_exc` and `logging.exception` both come through here."""
        original = TracebackException.format

        @functools.wraps(original)
        def format(error: TracebackException, /, *arguments: Any, **options: Any) -> Any:
            if native.ident() not in native.ours:
                self.printed = _Printed(error, time.time(), native.ident())
            return original(error, *arguments, **options)

        TracebackException.format = format  # type: ignore[method-assign,assignment]


watch = FaultWatch()
