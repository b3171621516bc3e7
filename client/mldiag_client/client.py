"""`Connection`'s requests as plain calls.

They run on an event loop in another thread, so they also work where the caller's thread already has a
loop, as in a notebook. That thread lasts as long as a call, an iterator or a `with` block, so a client
that is merely kept around holds nothing: no thread, no socket, and not the local runs' server.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from mldiag_client import captures, downloads
from mldiag_client.connection import Connection
from mldiag_client.errors import explaining_cluster_errors
from mldiag_client.points import Point
from mldiag_client.target import Target, connect

P = ParamSpec("P")
T = TypeVar("T")


class _Link(NamedTuple):
    """A connection, and the way into the thread that runs it."""

    portal: BlockingPortal
    connection: Connection


@contextlib.contextmanager
def _open_link(target: Target, run: str | None = None) -> Iterator[_Link]:
    with (
        explaining_cluster_errors(),
        start_blocking_portal(name="mldiag-client") as portal,
        portal.wrap_async_context_manager(connect(target, run)) as connection,
    ):
        yield _Link(portal, connection)


def _blocking(
    request: Callable[Concatenate[Connection, P], Awaitable[T]],
) -> Callable[Concatenate[Client, P], T]:
    """Makes a method of `Client` from a request, whose first argument, if any, is the run."""

    @functools.wraps(request)
    def call(client: Client, /, *arguments: P.args, **options: P.kwargs) -> T:
        run = arguments[0] if arguments else options.get("run")
        with client._link(run if isinstance(run, str) else None) as (portal, connection):
            return portal.call(functools.partial(request, connection, *arguments, **options))

    return call


class Client:
    """The runs of one namespace, or of this machine. The arguments are `mldiag`'s options of the same names.

    Each call connects anew. In a `with` block, the calls share one connection.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        context: str | None = None,
        kubeconfig: str | None = None,
        local: bool = False,
    ) -> None:
        self._target = Target(namespace, context, kubeconfig, local)
        self._shared: _Link | None = None
        self._block = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._shared = self._block.enter_context(_open_link(self._target))
        return self

    def __exit__(self, *_: object) -> None:
        self._shared = None
        self._block.close()

    runs = _blocking(Connection.runs)
    run = _blocking(Connection.run)
    incidents = _blocking(Connection.incidents)
    ranks = _blocking(Connection.ranks)
    stacks = _blocking(Connection.stacks)
    metrics = _blocking(Connection.metrics)
    chart = _blocking(Connection.chart)
    capture = _blocking(captures.capture)
    download = _blocking(downloads.download)

    def points(self, run: str, metric: str) -> Iterator[Point]:
        """Every point of a metric as it arrives, in no particular order. It raises if they are cut off."""
        with contextlib.ExitStack() as stack:
            # Python would close an unfinished iterator only after it has stopped the other thread.
            atexit.register(stack.close)
            stack.callback(atexit.unregister, stack.close)
            portal, connection = stack.enter_context(self._link(run))
            batches = connection.json_points(run, metric)
            stack.enter_context(portal.wrap_async_context_manager(contextlib.aclosing(batches)))
            while (batch := portal.call(anext, batches, None)) is not None:
                yield from map(Point.model_validate, batch)

    @contextlib.contextmanager
    def _link(self, run: str | None) -> Iterator[_Link]:
        if self._shared and self._target.for_run(run) == self._target:
            with explaining_cluster_errors():
                yield self._shared
        else:
            with _open_link(self._target, run) as link:
                yield link
