from dataclasses import dataclass

import pytest

from agentspaces import (
    Contribution,
    Estimate,
    Invalid,
    Job,
    Part,
    Peer,
    Proposal,
    Tally,
    agent,
    ballot,
    join,
    notify,
    on_decision,
    on_estimate,
    propose,
    reduce,
    take,
)
from conftest import eventually


@dataclass
class Order:
    order: str
    items: int


@dataclass
class Item:
    order: str
    price: int


@dataclass
class Coupon:
    order: str
    off: int


@dataclass
class Bill:
    order: str
    total: int


def test_notify_reacts_once_to_each_entry_across_restarts(tmp_path):
    seen = []

    @notify("s")
    def bill(item: Item, job: Job) -> Bill:
        seen.append(job.id)
        return Bill(item.order, item.price)

    written = []
    for price in (1, 2):
        with Peer(tmp_path) as peer:
            written.append(peer.space("s").write(Item("a", price)))
            peer.bind(bill)
            assert len(peer.space("s").read(Bill, at_least=price)) == len(peer.space("s").read(Item)) == price
    assert seen == written


def test_notify_reacts_to_another_event(space, worker, bind):
    seen = []
    bind(notify(space.name, type="Item", on="completed")(lambda item: seen.append(item["price"])))
    there = worker.space(space.name)
    there.write_all([Item("a", 1), Item("a", 2)])
    there.take(Item, where="price=2").complete()
    assert eventually(lambda: seen) == [2]


def test_a_join_gathers_the_parts_that_a_take_has_forked(space, bind):
    @agent(space=space.name)
    class Till:
        @take(type="Basket")
        def scan(self, prices: dict[str, list[int]]) -> list[Order | Item]:
            [(order, each)] = prices.items()
            return [Order(order, len(each)), *(Item(order, price) for price in each)]

        @join(key="order", parts={"items": Part(counted_by="items")})
        async def bill(self, order: Order, items: list[Item], coupon: Coupon | None, job: Job) -> Bill:
            assert job.epoch > 0
            return Bill(order.order, sum(item.price for item in items) - (coupon.off if coupon else 0))

    space.write(Coupon("b", 5))
    bind(Till())
    space.write_all([{"a": [1, 2, 3]}, {"b": [10]}], type="Basket")
    assert {it.entry.order: it.entry.total for it in space.read(Bill, at_least=2)} == {"a": 6, "b": 5}


def test_a_joins_part_is_of_one_type(space, bind):
    @join(space.name, key="order")
    def bill(order: Order, extra: Coupon | Item | None) -> Bill:
        return Bill(order.order, 0)

    with pytest.raises(Invalid, match="annotate its cue"):
        bind(bill)


def test_a_reduce_folds_each_key(space, bind):
    @reduce(space.name, key="order")
    def total(so_far: Bill | None, item: Item) -> Bill | None:
        return Bill(item.order, item.price + (so_far.total if so_far else 0)) if item.price > 0 else None

    bind(total)
    space.write_all(Item(order, price) for order in "ab" for price in (1, -7, 2, ord(order)))
    assert eventually(lambda: {it.entry.order: it.entry.total for it in space.read(Bill)} == {"a": 100, "b": 101})


def test_a_proposal_is_voted_on_and_acted_on(space, bind):
    @agent(space=space.name)
    class Board:
        @propose(quorum=1, key="order", prefix="pay-", options=["pay", "refuse"])
        def ask(self, order: Order) -> str | None:
            return f"Pay for {order.items}?" if order.items else None

        @ballot(prefix="pay-")
        def choose(self, proposal: Proposal) -> str:
            return proposal.options[0 if proposal.question == "Pay for 3?" else 1]

        @on_decision(produces="Ruling")
        def act(self, tally: Tally) -> list[str | None]:
            return [tally.proposal.id, tally.winner]

    bind(Board())
    space.write_all([Order("a", 0), Order("b", 3), Order("c", 4)])
    assert sorted(it.entry for it in space.read("Ruling", at_least=2)) == [["pay-b", "pay"], ["pay-c", "refuse"]]


def test_contributions_settle_into_an_estimate():
    @agent(space="s")
    class Gauge:
        @take()
        def weigh(self, item: Item) -> Contribution:
            return Contribution("price", item.price)

        @on_estimate(prefix="price", function="avg", ticks=1)
        def report(self, estimate: Estimate) -> Bill:
            return Bill(estimate.name, round(estimate.value))

    with Peer() as peer:
        peer.bind(Gauge())
        peer.space("s").write(Item("a", 4))
        assert peer.space("s").read(Bill, at_least=1)[0].entry == Bill("price", 4)
        assert peer.aggregate("price", "avg") == Estimate("price", 4.0, 1)
