"""The official client for 1.0, against a gateway that `agent.py` serves: `client_current.py URL KEY`."""

import asyncio
import sys
import uuid

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import TaskState

from common import rejects, verifier, webhook


async def send(client, text, task_id=None, **configuration):
    message = types.Message(
        message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, parts=[types.Part(text=text)], task_id=task_id
    )
    request = types.SendMessageRequest(message=message, configuration=types.SendMessageConfiguration(**configuration))
    return [event async for event in client.send_message(request)]


def answer(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


async def main(url, key):
    http = httpx.AsyncClient(headers={"X-API-Key": key}, timeout=60, trust_env=False)
    verify = verifier(url)
    card = await A2ACardResolver(http, url).get_agent_card(signature_verifier=verify)
    forged = types.AgentCard()
    forged.CopyFrom(card)
    forged.name = "another"
    assert card.signatures and rejects(verify, forged)
    plain, streaming = (
        ClientFactory(ClientConfig(httpx_client=http, streaming=on)).create(card) for on in (False, True)
    )

    [sent] = await send(plain, "héllo")
    assert (sent.task.status.state, answer(sent.task)) == (TaskState.TASK_STATE_COMPLETED, "you said héllo")
    assert await plain.get_task(types.GetTaskRequest(id=sent.task.id)) == sent.task
    assert [task.id for task in (await plain.list_tasks(types.ListTasksRequest())).tasks] == [sent.task.id]

    events = await send(streaming, "more")
    kinds = [event.WhichOneof("payload") for event in events]
    assert kinds == ["task", "status_update", "artifact_update", "artifact_update", "status_update"], events
    assert [event.artifact_update.append for event in events[2:4]] == [False, True]
    assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED

    [asked] = await send(plain, "ask")
    assert asked.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    [answered] = await send(plain, "this one", asked.task.id)
    assert answer(answered.task) == "this one, said current"

    [started] = await send(plain, "linger", return_immediately=True)
    hook, received = webhook()
    config = types.TaskPushNotificationConfig(task_id=started.task.id, url=hook, token="mine")
    await plain.create_task_push_notification_config(config)
    token, first = received.get(timeout=60)
    assert (token, first["task"]["id"]) == ("mine", started.task.id)
    following = streaming.subscribe(types.SubscribeToTaskRequest(id=started.task.id))
    assert (await anext(following)).task.id == started.task.id
    cancelled = await plain.cancel_task(types.CancelTaskRequest(id=started.task.id))
    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    assert [event async for event in following][-1].status_update.status.state == TaskState.TASK_STATE_CANCELED
    while received.get(timeout=60)[1]["statusUpdate"]["status"]["state"] != "TASK_STATE_CANCELED":
        pass


asyncio.run(main(*sys.argv[1:]))
