"""Finds the cluster as kubectl does, or finds that there is none."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

if TYPE_CHECKING:
    from mldiag_kube.configuration import Configuration

Files = dict[str, dict[str, Any]]
"""The content of each kubeconfig, by its path."""


class NoCluster(Exception):
    """There is no usable kubeconfig, or its credentials cannot be had."""


class NoKubeconfig(NoCluster):
    """There is none at all, or none that has a cluster."""


async def load(kubeconfig: str | None, context: str | None) -> tuple[Configuration, str]:
    """Also gives the context's namespace."""
    path = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        files = _read(path)
        has_cluster = any(content.get("clusters") for content in files.values())
        if not has_cluster and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise NoKubeconfig(f"there is no kubeconfig with a cluster at {path}")
        # The official library takes 19 MiB, which a machine without a cluster need not spend.
        from mldiag_kube import configuration

        if not has_cluster:
            return configuration.in_cluster()
        # The library would take the last file's, and so might act on another cluster than kubectl.
        chosen = [context, *(content.get("current-context") for content in files.values())]
        if (context := next(filter(None, chosen), None)) is None:
            raise NoCluster(f"{path} has no current context")
        return await configuration.of_context(files, context)
    except (yaml.YAMLError, OSError, ValueError, TypeError, KeyError) as error:
        raise NoCluster(f"cannot use {path}: {error}") from error


def _read(paths: str) -> Files:
    """Files that are missing or empty are passed over."""
    files = {}
    for path in (Path(each).expanduser() for each in paths.split(os.pathsep) if each):
        if path.exists() and (content := yaml.safe_load(path.read_bytes())):
            if not isinstance(content, dict):
                raise ValueError(f"{path.name} is not a kubeconfig")
            files[str(path)] = content
    return files
