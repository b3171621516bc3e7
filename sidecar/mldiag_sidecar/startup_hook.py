"""Installed as `sitecustomize` by `inject-sdk`: starts the SDK in a program that never calls it.

It is installed as `usercustomize` too, and then runs twice, which changes nothing.

First it undoes what our entry on PYTHONPATH has hidden: the image's own value of that variable,
and the image's own `sitecustomize`.

Every Python of the workload's image runs this, 2.7 included. So its types are in comments, and it
raises nothing of its own.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
# An entry of PYTHONPATH in this folder stands for the hidden value, and names the file with the image's.
_SAVED = os.path.join(_HERE, "pythonpath")
# Python 2 empties a module that nothing refers to, and the image's will take our place in sys.modules.
_THIS = sys.modules[__name__]


def _restore_the_path():
    # type: () -> None
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    for marker in {entry for entry in entries if os.path.dirname(os.path.normpath(entry)) == _SAVED}:
        value = _hidden_value(marker)
        # An empty entry means the working folder. Python ignores an empty variable, but a script's
        # `PYTHONPATH=/more:$PYTHONPATH` would have made such an entry of it.
        theirs = value.split(os.pathsep) if value or len(entries) > 2 else []
        entries = [each for entry in entries for each in (theirs if entry == marker else [entry])]
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)
        _replace_in_sys_path(os.path.abspath(marker), [os.path.abspath(entry) for entry in theirs])


def _hidden_value(marker):
    # type: (str) -> str
    """The pod's, if it has one, or else the image's."""
    unset = "$(PYTHONPATH)"
    if os.environ.get("MLDIAG_PYTHONPATH", unset) != unset:
        return os.environ["MLDIAG_PYTHONPATH"]
    with open(marker, "rb") as file:
        return getattr(os, "fsdecode", str)(file.read())


def _replace_in_sys_path(marker, folders):
    # type: (str, list[str]) -> None
    """As `site` would have left them: each folder once, in its first place."""
    if marker in sys.path:
        place = sys.path.index(marker)
        before, after = sys.path[:place], sys.path[place + 1 :]
        added = sorted(set(folders) - set(before), key=folders.index)
        sys.path[:] = before + added + [entry for entry in after if entry not in added]


def _run_the_images_hook():
    # type: () -> None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    del sys.modules[__name__]
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", str(error).rpartition(" ")[2]) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _THIS)


def _start_the_sdk():
    # type: () -> None
    if sys.version_info < (3, 10):  # noqa: UP036
        return  # our packages need 3.10, so they must not hide the image's
    sys.path.insert(0, _HERE)
    if os.environ.get("MLDIAG_DIR"):
        try:
            from mldiagnostics.runtime import lifecycle

            lifecycle.ensure_unasked()
        except Exception as error:
            _report("not started; training goes on", error)


def _report(failure, error):
    # type: (str, Exception) -> None
    sys.stderr.write("mldiagnostics: " + failure + ": " + repr(error) + "\n")


if __name__ in ("sitecustomize", "usercustomize"):
    try:
        _restore_the_path()
    except Exception as error:
        _report("the image's PYTHONPATH was not restored", error)
    try:
        _run_the_images_hook()
    finally:
        _start_the_sdk()
