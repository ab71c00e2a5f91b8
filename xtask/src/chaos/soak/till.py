"""The soak's peer in Python, with an agent that calls, takes, joins, reduces and reacts: till.py KEEP."""

import sys
from dataclasses import dataclass

from agentspaces import Job, Part, Peer, agent, join, notify, reduce, take

KEEP = sys.argv[1]
LASTING = {"attempts": 100, "result_lease": KEEP}


@dataclass
class Basket:
    order: int
    prices: list[int]


@dataclass
class Order:
    order: int
    items: int


@dataclass
class Item:
    order: int
    price: int


@dataclass
class Bill:
    order: int
    items: int
    total: int


@dataclass
class Receipt(Bill):
    pass


@dataclass
class Takings(Bill):
    pass


@agent("till", space="till")
class Till:
    @take(lease="5s", **LASTING)
    def scan(self, basket: Basket, job: Job) -> list[Order | Item]:
        prices = job.space("single").map(basket.prices, type="Task", lease=KEEP)
        return [Order(basket.order, len(basket.prices)), *(Item(basket.order, price) for price in prices)]

    @join(key="order", parts={"items": Part(counted_by="items")}, lease="5s", **LASTING)
    def bill(self, order: Order, items: list[Item]) -> Bill:
        return Bill(order.order, len(items), sum(item.price for item in items))

    @notify(**LASTING)
    def stamp(self, bill: Bill) -> Receipt:
        return Receipt(bill.order, bill.items, bill.total)

    @reduce(key="order", lease="5s", **LASTING)
    def add(self, so_far: Takings | None, item: Item) -> Takings:
        so_far = so_far or Takings(item.order, 0, 0)
        return Takings(item.order, so_far.items + 1, so_far.total + item.price)


with Peer("home-python", join="@ticket", settings="shared.toml") as peer:
    peer.serve(Till())
