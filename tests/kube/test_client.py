"""The client, against a stand-in for an API server that has revoked a token."""

import json

from aiohttp import web
from aiohttp.test_utils import TestServer

from mldiag_kube.client import Kube


async def test_a_request_that_is_refused_goes_again_with_new_credentials(tmp_path):
    async def answer(request):
        good = request.headers["Authorization"] == "Bearer new"
        return web.json_response(await request.json(), status=200 if good else 401)

    (app := web.Application()).router.add_post("/", answer)
    async with TestServer(app) as api:
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": str(api.make_url(""))}}],
            "users": [{"name": "a", "user": {"tokenFile": "token"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        (tmp_path / "token").write_text("revoked")
        kube = await Kube.connect(str(tmp_path / "config"))
        (tmp_path / "token").write_text("new")
        try:
            assert await kube.request("POST", "/", {"sent": 1}) == {"sent": 1}
        finally:
            await kube.close()
