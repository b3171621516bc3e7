"""`ui`."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import sys
import threading
import webbrowser
from typing import Annotated

import typer

from mldiag_cli import output
from mldiag_cli.output import Format
from mldiag_client.connection import Connection


async def ui(
    connection: Connection,
    form: Format,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Unset: 8790, or any free one if that is taken.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Open the dashboard, with XProf built in. It runs until Ctrl-C."""
    from mldiag_cli.ui.server import serving

    await connection.runs()  # so that a wrong context fails here, and not in the page
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(connection, port) as url:
        print(json.dumps({"url": url}) if form == Format.JSON else url, flush=True)
        output.progress_console.print(
            f"The dashboard shows namespace {connection.namespace}. Ctrl-C ends it."
        )
        # Without a display, Python would start a text browser in this terminal.
        graphical = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
        if graphical and not no_browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        await stop.wait()
