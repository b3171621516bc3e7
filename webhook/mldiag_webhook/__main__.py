import asyncio

from mldiag_schema.logs import log_as_json
from mldiag_webhook.server import serve
from mldiag_webhook.settings import Settings

log_as_json()
asyncio.run(serve(Settings.load()))
