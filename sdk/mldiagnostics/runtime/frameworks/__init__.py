"""All that knows a framework, so that another one is one file here and one row in `FRAMEWORKS`.

The rest of the SDK sees only `protocol.Framework`.
"""

from __future__ import annotations

from mldiagnostics.runtime.frameworks.jax import Jax
from mldiagnostics.runtime.frameworks.protocol import Framework, Profiler, imported
from mldiagnostics.runtime.frameworks.torch import PyTorch

FRAMEWORKS: list[Framework] = [Jax(), PyTorch()]
"""Of those that a program imports, the first is its own: a JAX program may load its data with PyTorch."""

# Of these we know only that their frames are not the user's. Their values are read like any library's.
_PACKAGES_WITHOUT_A_FILE = frozenset({"tensorflow", "keras"})


def in_use() -> list[Framework]:
    """Those that the program has imported."""
    return [framework for framework in FRAMEWORKS if imported(framework.module)]


def main() -> Framework | None:
    return next(iter(in_use()), None)


def packages() -> frozenset[str]:
    return _PACKAGES_WITHOUT_A_FILE.union(*(framework.packages for framework in FRAMEWORKS))


def of_array(value: object) -> Framework | None:
    for framework in FRAMEWORKS:
        if framework.is_array(value):
            return framework
    return None


def for_profiles() -> tuple[Framework, Profiler]:
    """A program may open the profiler's port before it imports its framework, so the others count too."""
    return next((each, each.profiler) for each in [*in_use(), *FRAMEWORKS] if each.profiler)
