"""What the client raises, so that its users need to know neither aiohttp nor Kubernetes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mldiag_kube.client import ApiError
from mldiag_kube.kubeconfig import NoCluster

ADVICE_BY_STATUS = {
    0: "Check KUBECONFIG and --context",
    401: "Log in to the cluster again",
    403: "Check -n, or ask for access",
}


class MldiagError(Exception):
    """Its message names the cause, and says what to do next."""


class NotFound(MldiagError):
    """There is no such run, metric or session."""


class NoRuns(NotFound):
    """The namespace has no run, and only a run's status says where the operator is."""


class Refused(MldiagError):
    """The user may not do this."""


class NoWayToOperator(Refused):
    """The operator may be well, but the user gets no token for it, or may not use its proxy."""


class CutOff(MldiagError):
    """An answer began and did not end, so what came of it is not all there is."""


@contextlib.contextmanager
def explaining_cluster_errors() -> Iterator[None]:
    """Turns the Kubernetes client's errors into ours, with advice."""
    try:
        yield
    except NoCluster as error:
        raise MldiagError(
            f"{error}. Set KUBECONFIG or --context, or pass --local for runs on this machine"
        ) from None
    except ApiError as error:
        message = ". ".join(filter(None, [str(error), ADVICE_BY_STATUS.get(error.status)]))
        raise (Refused if error.status in (401, 403) else MldiagError)(message) from None
