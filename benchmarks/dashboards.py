"""Dashboards on a large run, and another tenant's sidecar that times the answers to its points."""

import asyncio
import itertools
import ssl
import time

import aiohttp

from mldiag_schema import names, wire
from tests.support.rig import batch

DASHBOARDS = 5
READS = [
    ("", None),
    ("/ranks", None),
    ("/metrics", None),
    *(("/chart", f"m{number}") for number in range(3)),
    *((route, f"metric_0_{number}") for number in range(3) for route in ("/chart", "/heatmap")),
]


def longest_wait(url, ca, token, seconds):
    async def send():
        tls, waits = ssl.create_default_context(cafile=ca), []
        async with (
            aiohttp.ClientSession(headers={names.TOKEN_HEADER: token}) as http,
            http.ws_connect(url + wire.UPLINK_PATH, ssl=tls) as socket,
        ):
            answer, end = await socket.receive_json(), time.monotonic() + seconds
            while (sent := time.monotonic()) < end:
                await socket.send_str(batch(answer["offsets"].get("p", 0), [0]).model_dump_json())
                answer = await socket.receive_json()
                waits.append(time.monotonic() - sent)
                await asyncio.sleep(0.1)
        return max(waits)

    return asyncio.run(send())


def answers(run_url, ca, token, seconds):
    """How many they got. Each asks for all at once, again and again, and shares no request with another."""
    numbers = itertools.count()

    async def read(http, route, metric):
        query = {"unique": next(numbers), "name": metric or ""}
        async with http.get(run_url + route, params=query) as response:
            assert response.ok, await response.text()
            await response.read()
        answered.append(route)

    async def dashboard():
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca), limit=6)  # as a browser's
        async with aiohttp.ClientSession(connector=connector, headers={names.TOKEN_HEADER: token}) as http:
            while True:
                await asyncio.gather(*(read(http, *each) for each in READS))

    async def watch():
        tasks = [asyncio.create_task(dashboard()) for _ in range(DASHBOARDS)]
        for failed in (await asyncio.wait(tasks, timeout=seconds))[0]:
            failed.result()

    answered = []
    asyncio.run(watch())
    return len(answered)
