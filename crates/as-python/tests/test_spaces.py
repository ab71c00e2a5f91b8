import asyncio
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

from agentspaces import (
    AsyncPeer,
    Defer,
    Error,
    Fatal,
    Invalid,
    NoResult,
    NotPermitted,
    Peer,
    Pending,
    Stopped,
    TakeLost,
    Timeout,
    take,
)
from conftest import PATIENCE, eventually


@dataclass
class Number:
    value: int


@dataclass
class Square:
    value: int


def squarer(space, seen=None):
    @take(space.name, jobs=32)
    def square(number: Number) -> Square:
        if seen is not None:
            seen.append(number.value)
        if number.value < 0:
            raise Fatal("it is negative")
        return Square(number.value**2)

    return square


def values(found):
    return [it.entry.value for it in found]


def test_writes_are_read_by_tag_clause_and_priority_on_another_peer(space, worker, caller):
    ids = space.write_all((Number(n) for n in range(300)), tags={"set": "a"}, lease=timedelta(hours=1))
    urgent = space.write(Number(-1), priority=5)
    space.write(Number(-2), delay="1h")
    there = worker.space(space.name)
    found = there.read(Number, at_least=301)
    assert found[0].id == urgent
    assert {it.id: it.entry.value for it in found[1:]} == dict(zip(ids, range(300), strict=True))
    assert found[0].issuer.startswith(caller.id)
    assert values(there.read(Number, tags="set=a", where=["value>=2", "value<4"], fresh=True)) == [2, 3]
    assert len(there.read(Number, limit=7)) == 7
    with pytest.raises(Timeout, match="fewer than 400"):
        there.read(Number, at_least=400, timeout=0.01)


def test_a_key_writes_once(space):
    assert space.write(Number(1), key="k") == space.write(Number(2), key="k")
    assert space.write_all([Number(3)], key_field="value") == space.write_all([Number(3)], key_field="value")
    assert values(space.read(Number)) == [1, 3]


@pytest.mark.parametrize(
    ("bad", "named"), [(Number(2**64), "64 bits"), (Number(b""), "bytes"), (Square(1), "one type")]
)
def test_a_bulk_write_stops_at_its_first_bad_entry(space, bad, named):
    with pytest.raises(Invalid, match=named):
        space.write_all([Number(1), Number(2), bad, Number(3)])
    assert values(space.read(Number)) == [1, 2]


def test_bad_arguments_are_named(space, caller):
    for error, named, attempt in [
        (TypeError, "no option 'leese'", lambda: space.write(Number(1), leese=1)),
        (Invalid, "soon", lambda: space.write(Number(1), lease="soon")),
        (Invalid, "-1", lambda: space.write(Number(1), lease=-1)),
        (Invalid, "i32", lambda: space.write(Number(1), priority=2**40)),
        (Invalid, "aspace:", lambda: space.write(Number(1), tags={"aspace:x": ""})),
        (Invalid, "key_field", lambda: space.write_all([Number(1)], key="k")),
        (TypeError, "in a list", lambda: space.write_all("abc", type="T")),
        (Error, "value~", lambda: space.read(Number, where="value~")),
        (Error, "name", lambda: caller.space("").write(Number(1))),
        (Invalid, "id", lambda: space.show("nonsense")),
        (Invalid, "ticket", lambda: Peer(join="nonsense")),
        (Invalid, "singing", lambda: Peer(spaces={"s": {"singing": "batched"}})),
        (Error, "nowhere", lambda: Peer(listen="nowhere")),
    ]:
        with pytest.raises(error, match=named):
            attempt()
    assert space.write_all([]) == list(space.map([])) == space.read(Number) == []


def test_map_keeps_order_and_draws_only_a_window_ahead(space, bind):
    bind(squarer(space))
    assert list(space.map(map(Number, range(300)), returns=Square)) == [Square(n * n) for n in range(300)]
    endless = itertools.count()
    first = list(itertools.islice(space.map(map(Number, endless), window=10), 15))
    assert first == [{"value": n * n} for n in range(15)]
    assert next(endless) <= 25


def test_a_task_with_no_result_raises_in_its_place(space, bind):
    bind(squarer(space))
    results = space.map(map(Number, [2, -1, 3]), returns=Square)
    assert next(results) == Square(4)
    with pytest.raises(NoResult, match="it is negative") as raised:
        next(results)
    assert pickle.loads(pickle.dumps(raised.value)).state == space.show(raised.value.id)["state"] == "dead"
    results = space.map(map(Number, [2, -1, 3]), returns=Square, on_error=lambda error: error.reason)
    assert list(results) == [Square(4), "it is negative", Square(9)]


def test_a_batch_runs_each_task_once_and_is_read_from_any_peer(space, bind, worker):
    bind(squarer(space, seen := []))
    for count in (3, 5):
        assert len(list(space.map(map(Number, range(count)), batch="b"))) == count
    assert list(worker.space(space.name).results("b", returns=Square)) == [Square(n * n) for n in range(5)]
    assert sorted(seen) == [0, 1, 2, 3, 4]
    with pytest.raises(Error, match="no batch"):
        list(space.results("other"))


def test_a_task_outlasts_its_timeout_and_is_followed_through_cancel_and_retry(space, bind):
    with pytest.raises(Pending) as raised:
        space.call(Number(3), timeout=0.01)
    task = raised.value.id
    assert isinstance(raised.value, TimeoutError)
    assert space.cancel(task) == [task]
    with pytest.raises(NoResult, match="cancelled"):
        space.result(task)
    assert space.retry(task) != [task]
    bind(squarer(space))
    assert space.result(task, returns=Square) == Square(9)


def test_a_batch_is_cancelled_and_retried_whole(space):
    ids = space.write_all(map(Number, range(3)), batch="b")
    assert space.cancel(batch="b") == ids
    assert space.read(Number) == []
    assert len(space.retry(batch="b")) == 3
    assert sorted(values(space.read(Number))) == [0, 1, 2]


def test_a_limit_pauses_the_queue(space):
    space.limit(Number, running=0)
    space.write(Number(1))
    with pytest.raises(Timeout):
        space.take(Number, timeout=0.1)
    space.limit(Number)
    assert space.take(Number).entry == Number(1)


def test_a_take_by_hand_saves_releases_renews_and_completes(space):
    task = space.write(Number(3))
    first = space.take(Number)
    first.save({"page": 2})
    first.release()
    second = space.take(Number, lease="10s")
    assert (second.id, second.entry, second.attempt, second.progress) == (task, Number(3), 1, {"page": 2})
    assert second.epoch > first.epoch
    with pytest.raises(TakeLost):
        first.complete()
    second.renew("1m")
    second.complete(Square(9))
    assert space.result(task, returns=Square) == Square(9)


@pytest.mark.parametrize(
    ("error", "state", "attempts"),
    [(KeyError("x"), "waiting", 1), (Fatal("no"), "dead", 1), (KeyboardInterrupt(), "available", 0)],
)
def test_a_with_block_ends_a_take_as_a_handler_would(space, error, state, attempts):
    task = space.write(Number(3))
    with pytest.raises(type(error)), space.take(Number):
        raise error
    shown = space.show(task)
    assert (shown["state"], shown["attempts"]) == (state, attempts)


def test_a_with_block_completes_or_defers(space):
    done, deferred = space.write(Number(1)), space.write(Number(2))
    with space.take(Number):
        pass
    with space.take(Number):
        raise Defer
    assert (space.result(done), space.show(deferred)["state"]) == (None, "waiting")


def test_a_watch_sees_all_that_follows_its_call(space):
    events = space.watch()
    task = space.write(Number(1))
    space.take(Number).complete()
    seen = [(it.kind, it.id, it.entry) for it in itertools.islice(events, 3)]
    assert seen == [(kind, task, {"value": 1}) for kind in ("written", "taken", "completed")]


def test_a_vote_is_decided_by_its_quorum(space, worker):
    space.propose("ship", "Ship it?", quorum=2)
    assert space.vote("ship", "yes").winner is None
    there = worker.space(space.name)
    there.read("ai.badmonkey.agentspaces.capabilities.vote.VoteCapability$Proposal#v1", at_least=1)
    there.vote("ship", "yes")
    tally = space.tally("ship", wait=PATIENCE)
    assert (tally.winner, tally.votes["yes"], tally.proposal.question) == ("yes", 2, "Ship it?")


def test_many_threads_share_a_space(space, bind):
    bind(squarer(space))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda n: space.call(Number(n))["value"], range(64))) == [n * n for n in range(64)]


def test_asyncio_has_the_same_operations(space, ticket):
    async def main():
        loop = asyncio.get_running_loop()

        @take(space.name, jobs=64)
        async def square(number: Number) -> Square:
            assert asyncio.get_running_loop() is loop
            return Square(number.value**2)

        async with AsyncPeer(join=ticket) as peer:
            there = peer.space(space.name)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(there.take(Number), 0.05)
            events, task = there.watch(), await there.write(Number(2))
            assert (await anext(events)).id == task
            await events.aclose()
            async with await there.take(Number) as taken:
                assert taken.attempt == 1
                await taken.complete(Square(4))
            await peer.bind(square)
            calls = [there.call(Number(n), returns=Square) for n in range(200)]
            assert await asyncio.gather(*calls) == [Square(n * n) for n in range(200)]
            assert [it async for it in space.aio.map([Number(3)], returns=Square)] == [Square(9)]
        assert await space.aio.result(task) == {"value": 4}

    asyncio.run(main())


def test_a_home_keeps_its_identity_entries_and_settings(tmp_path):
    with Peer(tmp_path, spaces={"s": {"signing": "batched"}}) as peer:
        first, _ = (peer.id, peer.group), peer.space("s").write(Number(1))
        with pytest.raises(Error, match="already running"):
            Peer(tmp_path)
    (tmp_path / "more.toml").write_text("[spaces.s]\nread-only = true\n")
    with Peer(tmp_path, settings=tmp_path / "more.toml", listen=[]) as peer:
        assert (peer.id, peer.group, peer.listening) == (*first, [])
        assert values(peer.space("s").read(Number)) == [1]
        with pytest.raises(NotPermitted, match="read-only"):
            peer.space("s").write(Number(2))


def test_stopping_a_peer_ends_its_calls():
    peer = Peer(security={"seal": True})
    space = peer.space("s", agent="other")
    assert peer.status()["sealed"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(space.call, Number(1))
        assert eventually(lambda: space.read(Number))[0].issuer.endswith("other")
        peer.stop()
        assert isinstance(waiting.exception(), Stopped)
    with pytest.raises(Stopped):
        space.write(Number(1))
    peer.stop()
    peer.wait()


def test_a_thin_peer_joins_by_a_ticket_file_and_works(space, ticket, tmp_path):
    (tmp_path / "ticket").write_text(f"\ufeff{ticket}\r\n", encoding="utf-8")
    with Peer(join=f"@{tmp_path}/ticket", thin=True) as thin:
        thin.bind(squarer(space))
        assert space.call(Number(4), returns=Square) == Square(16)


def test_peers_meet_in_a_text_founded_group(tmp_path):
    with Peer(tmp_path, founding="demo") as first, Peer(founding="demo", seeds=first.listening) as second:
        first.space("s").write(Number(1))
        assert values(second.space("s").read(Number, at_least=1)) == [1]


def test_a_ticket_in_a_file_takes_seeds(tmp_path):
    with Peer() as founder:
        (tmp_path / "ticket").write_text(founder.invite())
        with Peer(join=f"@{tmp_path}/ticket", seeds=founder.listening) as member:
            assert member.group == founder.group
