"""An echo agent on the official server, with a signed card, on loopback. It prints its URL once it listens.

With `--legacy` its card offers only 0.3.
"""

import json
import socket
import sys

import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([types.Part(text=context.get_user_input())], name="answer")
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


legacy = "--legacy" in sys.argv
listener = socket.socket(proto=socket.IPPROTO_TCP)
listener.bind(("127.0.0.1", 0))
listener.listen(2048)
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
key = ec.generate_private_key(ec.SECP256R1())
card = types.AgentCard(
    name="Echo",
    description="Says it back",
    version="1",
    supported_interfaces=[
        types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="0.3" if legacy else "1.0")
    ],
    capabilities=types.AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[types.AgentSkill(id="echo", name="echo", description="Says it back", tags=["echo"])],
)
card = create_agent_card_signer(key, {"alg": "ES256", "kid": "only", "jku": f"{url}/keys", "typ": "JOSE"})(card)
keys = {"keys": [{"kid": "only", **ECAlgorithm.to_jwk(key.public_key(), as_dict=True)}]}
handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card)
routes = [
    Route("/keys", lambda _: JSONResponse(keys)),
    *create_agent_card_routes(card),
    *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=legacy),
]
print(json.dumps(url), flush=True)
uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="warning", access_log=False)).run([listener])
