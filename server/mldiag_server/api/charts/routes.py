"""The routes that the dashboard draws from.

Charts are imported when the first is asked for. They bring NumPy, whose 11 MiB would otherwise be spent
by every `mldiag` command that hosts the local server.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from aiohttp import web

from mldiag_server.access import SERVICE
from mldiag_server.api import views
from mldiag_server.api.routes import RUN, answer, metric_of, run_of

if TYPE_CHECKING:
    from mldiag_server.api.charts.buckets import Span

routes = web.RouteTableDef()


def _span(request: web.Request) -> Span:
    from mldiag_server.api.charts.buckets import Span

    try:
        span = Span(float(request.query.get("start", -math.inf)), float(request.query.get("end", math.inf)))
        if span.start <= span.end:
            return span
    except ValueError:
        pass
    raise web.HTTPBadRequest(text="start and end must be steps or Unix seconds, the smaller first")


@routes.get(RUN + "/chart")
async def chart(request: web.Request) -> web.Response:
    from mldiag_server.api.charts import buckets, recorded, system

    run, database = await run_of(request), request.app[SERVICE].database
    name, axis, span = metric_of(request, run), request.query.get("axis", "step"), _span(request)
    if axis not in ("step", "time"):
        raise web.HTTPBadRequest(text="axis must be step or time")
    if name in run.names.recorded:
        return answer(await recorded.chart(database, run, name, "step" if axis == "step" else "time", span))
    # A system metric has no steps, so a span of them says nothing about it.
    span = span if axis == "time" else buckets.Span()
    return answer(await system.chart(database, run, views.columns(run, name), span))


@routes.get(RUN + "/heatmap")
async def heat_map(request: web.Request) -> web.Response:
    from mldiag_server.api.charts import system

    run = await run_of(request)
    if not (places := views.columns(run, name := metric_of(request, run))):
        raise web.HTTPBadRequest(text=f"{name} is not a system metric; only those have a heat map")
    return answer(await system.heat_map(request.app[SERVICE].database, run, places, _span(request)))
