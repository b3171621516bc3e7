"""Completes the names of runs in a shell."""

from __future__ import annotations

import asyncio
import contextlib

import typer

from mldiag_client.target import Target, connect

PATIENCE = 5


async def _names(target: Target) -> set[str]:
    async with asyncio.timeout(PATIENCE), connect(target) as connection:
        return {name for run in await connection.runs() for name in (run.name, run.workload.name)}


def run_names(context: typer.Context, incomplete: str) -> list[str]:
    given = {name: context.params.get(name) for name in ("namespace", "context", "kubeconfig")}
    with contextlib.suppress(Exception):  # an error would land in the middle of the user's command line
        names = asyncio.run(_names(Target(**given, local=bool(context.params.get("local")))))
        return sorted(name for name in names if name.startswith(incomplete))
    return []
