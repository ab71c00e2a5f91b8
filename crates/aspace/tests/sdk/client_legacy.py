"""The official client for 0.3, against a gateway that `agent.py` serves: `client_legacy.py URL KEY`."""

import asyncio
import sys
import uuid

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import TaskState

from common import rejects, verifier, webhook


async def send(client, text, task_id=None):
    parts = [types.Part(root=types.TextPart(text=text))]
    message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.user, parts=parts, task_id=task_id)
    return [event async for event in client.send_message(message)]


def answer(task):
    return "".join(part.root.text for artifact in task.artifacts for part in artifact.parts)


async def main(url, key):
    http = httpx.AsyncClient(headers={"X-API-Key": key}, timeout=60, trust_env=False)
    verify = verifier(url)
    card = await A2ACardResolver(http, url).get_agent_card(signature_verifier=verify)
    assert card.signatures and rejects(verify, card.model_copy(update={"name": "another"}))
    plain, streaming, polling = (
        ClientFactory(ClientConfig(httpx_client=http, **config)).create(card)
        for config in ({"streaming": False}, {"streaming": True}, {"streaming": False, "polling": True})
    )

    [(task, _)] = await send(plain, "héllo")
    assert (task.status.state, answer(task)) == (TaskState.completed, "you said héllo")
    assert await plain.get_task(types.TaskQueryParams(id=task.id)) == task

    events = await send(streaming, "more")
    kinds = [update and update.kind for _, update in events]
    assert kinds == [None, "status-update", "artifact-update", "artifact-update", "status-update"], events
    task, last = events[-1]
    assert (task.status.state, answer(task), last.final) == (TaskState.completed, "you said more", True)

    [(asked, _)] = await send(plain, "ask")
    assert asked.status.state == TaskState.input_required
    [(answered, _)] = await send(plain, "this one", asked.id)
    assert answer(answered) == "this one, said legacy"

    [(started, _)] = await send(polling, "linger")
    hook, received = webhook()
    config = types.PushNotificationConfig(url=hook, token="mine")
    await plain.set_task_callback(types.TaskPushNotificationConfig(task_id=started.id, push_notification_config=config))
    kept = await plain.get_task_callback(types.GetTaskPushNotificationConfigParams(id=started.id))
    assert kept.push_notification_config.url == hook
    following = streaming.resubscribe(types.TaskIdParams(id=started.id))
    assert (await anext(following))[0].id == started.id
    assert (await plain.cancel_task(types.TaskIdParams(id=started.id))).status.state == TaskState.canceled
    assert [update async for _, update in following][-1].status.state == TaskState.canceled
    while True:
        token, body = received.get(timeout=60)
        assert token == "mine"
        if types.Task.model_validate(body).status.state == TaskState.canceled:
            break


asyncio.run(main(*sys.argv[1:]))
