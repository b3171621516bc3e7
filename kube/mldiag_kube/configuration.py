"""The official library's view of a cluster and its credentials. Where it differs from kubectl, kubectl wins."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from kubernetes.aio import client, config
from kubernetes.aio.config.kube_config import FileOrData, KubeConfigLoader, KubeConfigMerger

from mldiag_kube import credentials
from mldiag_kube.credentials import Credentials, NoCredentials, Renewing, Source
from mldiag_kube.kubeconfig import Files, NoCluster


class Configuration(client.Configuration):  # type: ignore[misc]
    """The library's, whose token and client certificate are renewed whenever the token is asked for."""

    _renewing: Renewing | None = None

    async def take_credentials_from(self, source: Source) -> None:
        self._renewing, self.refresh_api_key_hook = Renewing(source), Configuration._renew
        await self._renew()

    def refused(self) -> bool:
        """For after a 401. Returns whether the next request may have other credentials."""
        if self._renewing:
            self._renewing.refused()
        return self._renewing is not None

    async def _renew(self) -> None:
        assert self._renewing
        try:
            current = await self._renewing.current()
        except NoCredentials as error:
            raise NoCluster(str(error)) from None
        self.api_key["BearerToken"] = current.token and f"Bearer {current.token}"
        if current.certificate:  # each pair gets files of its own, which are removed at exit
            self.cert_file, self.key_file = (
                FileOrData({"pem-data": pem}, "pem", base64_file_content=False).as_file()
                for pem in (current.certificate, current.key)
            )


class _Loader(KubeConfigLoader):  # type: ignore[misc]
    async def load_from_exec_plugin(self) -> bool:
        return True  # `credentials` runs it


def in_cluster() -> tuple[Configuration, str]:
    """The pod's own account."""
    configuration = Configuration()
    with _as_value_error():
        config.load_incluster_config(client_configuration=configuration)
    return configuration, "default"


async def of_context(files: Files, context: str) -> tuple[Configuration, str]:
    """Also gives the context's namespace."""
    configuration = Configuration()
    with _as_value_error():
        loader = _Loader(KubeConfigMerger(os.pathsep.join(files)).config, context, config_base_path=None)
        await loader.load_and_set(configuration)
        if source := _source(files, loader, configuration):
            await configuration.take_credentials_from(source)
    return configuration, loader.current_context["context"].get("namespace") or "default"


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except config.ConfigException as error:
        raise ValueError(str(error)) from error


def _entry(files: Files, kind: str, name: str | None) -> tuple[dict[str, Any], Path]:
    """The first user or cluster of this name, and the folder that its paths start from."""
    for path, content in files.items():
        for each in content.get(f"{kind}s") or []:
            if each["name"] == name:
                return each.get(kind) or {}, Path(path).absolute().parent
    return {}, Path()


def _source(files: Files, loader: _Loader, configuration: Configuration) -> Source | None:
    """Where new credentials come from, unless they never change."""
    context = loader.current_context
    user, folder = _entry(files, "user", context["context"].get("user"))
    if loader.provider in ("gcp", "oidc"):
        return partial(_from_provider, loader)
    if plugin := user.get("exec"):
        cluster, _ = _entry(files, "cluster", context["context"]["cluster"])
        described = credentials.describe_cluster(cluster, configuration.ssl_ca_cert)
        return partial(credentials.from_plugin, context["name"], plugin, folder, described)
    if file := user.get("tokenFile"):
        return partial(credentials.from_file, folder / file)
    return None


async def _from_provider(loader: _Loader) -> Credentials:
    try:
        await loader.load_and_set(client.Configuration())
    except Exception as error:  # each provider raises its own kinds
        raise NoCredentials(f"the {loader.provider} auth-provider failed: {error}") from None
    return Credentials(loader.token.removeprefix("Bearer "))
