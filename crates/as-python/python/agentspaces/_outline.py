"""From decorated functions to the outline of an agent, and the ways between their signatures and JSON."""

from __future__ import annotations

import functools
import inspect
import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args, get_origin

from . import _native
from ._bindings import Binding, Card, summary
from ._entries import decoder, describe, dump, hints_of, is_optional, is_record, name_of, plain
from ._errors import Invalid
from ._job import Job
from ._records import Contribution, Draft, Estimate, Motion, read_proposal, read_tally
from ._session import duration
from ._space import texts

WORK_OPTIONS = json.loads(_native.WORK_OPTIONS)
DURATIONS = {"backoff", "exit_when_idle", "grace", "lease", "result_lease", "settle", "timeout"}
RENAMED = {"where": "filters", "final": "finally"}
# The bindings whose cues are not users' entries.
CUES: dict[str, Callable[[Any], object]] = {
    "ballot": read_proposal,
    "on_decision": read_tally,
    "on_estimate": lambda cue: Estimate(**cue),
}


@dataclass(frozen=True)
class Handler:
    """A binding's function, with the way from a cue to its arguments and from its value to a verdict."""

    function: Callable[..., Any]
    is_async: bool
    job: str | None
    """The name of the parameter that wants the `Job`."""
    read: Callable[[Any], tuple[Any, ...]]
    write: Callable[[Any], str]


class Outline:
    """An agent as the peer is told of it."""

    def __init__(self, agent: object, name: str | None) -> None:
        card, functions = _inspect(agent)
        self.name = card.name if name is None else name
        self.handlers: list[Handler] = []
        self._schemas: dict[str, str] = {}
        self._bids: list[tuple[str, object]] = []
        bindings = []
        for own, function in functions.items():
            try:
                bindings.append(self._add(own, function, function.__agent_binding__))
            except Invalid as error:
                raise Invalid(f"cannot bind `{self.name}.{own}`: {error}") from None
        outline = {**vars(replace(card, name=self.name, goals=texts(card.goals))), "schemas": self._schemas}
        self.request = {"Bind": {"agent": {**outline, "bindings": bindings}, "bids": self._bids}}

    def _add(self, name: str, function: Any, binding: Binding) -> dict[str, Any]:
        kind, options, hints = binding.kind, dict(binding.options), hints_of(function)
        cues, job = _parameters(function, hints, {"join": None, "reduce": 2}.get(kind, 1))
        named, produced, bid = options.pop("type", None), options.pop("produces", None), options.pop("bid", None)
        consumes, read = self._cue(kind, cues, named, options.pop("parts", {}))
        produces, write = _answer(
            kind, next(iter(cues.values())) if kind == "reduce" else hints.get("return", Any), produced
        )
        if bid is not None:
            self._bids.append((consumes[0]["schema"], {"Field" if isinstance(bid, str) else "Fixed": bid}))
        self.handlers.append(Handler(function, inspect.iscoroutinefunction(function), job, read, write))
        options = _spelt(options)
        work = {option: options.pop(option, usual) for option, usual in WORK_OPTIONS.items()}
        known = {"kind": kind, "name": name, "space": binding.space, "consumes": consumes, "produces": produces}
        return {"description": summary(function), **known, "work": work, **options}

    def _cue(
        self, kind: str, cues: dict[str, Any], named: str | None, parts: Mapping[str, Any]
    ) -> tuple[list[dict[str, Any]], Callable[[Any], tuple[Any, ...]]]:
        """What a binding consumes, and the way from that to its arguments."""
        if read := CUES.get(kind):
            return [], lambda cue: (read(cue),)
        if kind == "join":
            if unknown := parts.keys() - cues.keys():
                raise Invalid(f"it has no parameter {unknown.pop()!r}")
            consumes, readers = zip(
                *(self._part(hint, parts.get(name, {})) for name, hint in cues.items()), strict=True
            )
            return list(consumes), lambda cue: tuple(read(part) for read, part in zip(readers, cue, strict=True))
        *earlier, hint = cues.values()
        consumed, decode = self._consume(hint, named), decoder(hint)
        if not earlier:
            return [consumed], lambda cue: (decode(cue),)
        so_far = decoder(earlier[0])
        return [consumed], lambda cue: (None if cue[0] is None else so_far(cue[0]), decode(cue[1]))

    def _consume(self, hint: Any, named: str | None) -> dict[str, Any]:
        if named is None and not is_record(hint):
            raise Invalid("annotate its cue with a dataclass or a pydantic model, or give the name of its `type`")
        schema = name_of(hint, named)
        if described := describe(hint):
            self._schemas[schema] = dump(described)
        return {"schema": schema}

    def _part(self, hint: Any, options: Mapping[str, Any]) -> tuple[dict[str, Any], Callable[[list[Any]], Any]]:
        options, is_many = dict(options), get_origin(hint) is list
        if is_optional(hint):
            options.setdefault("at_least", 0)
        one = get_args(hint)[0] if is_many else _present(hint)
        part, decode = {**self._consume(one, options.pop("type", None)), **_spelt(options)}, decoder(one)
        if is_many:
            return part, lambda found: [decode(each) for each in found]
        return part, lambda found: decode(found[-1]) if found else None


def _inspect(agent: Any) -> tuple[Card, dict[str, Any]]:
    """An agent's card, and its bindings' functions."""
    if isinstance(agent, type):
        raise TypeError(f"bind an instance of {agent.__name__}, not the class")
    if hasattr(agent, "__agent_binding__"):
        name = re.sub(r"\W", "", agent.__name__)
        return Card(name, agent.__agent_binding__.options.get("description", summary(agent))), {name: agent}
    cls = type(agent)
    names = [name for name in dir(cls) if hasattr(getattr(cls, name, None), "__agent_binding__")]
    if not names:
        raise TypeError(f"{agent!r} has no binding; decorate a function or a method with one, such as @take")
    return getattr(cls, "__agent_card__", Card(cls.__name__, summary(cls))), {it: getattr(agent, it) for it in names}


def _parameters(function: Any, hints: dict[str, Any], count: int | None) -> tuple[dict[str, Any], str | None]:
    """The types of the parameters that are its cue, and the name of any that wants the `Job`."""
    cues: dict[str, Any] = {}
    job = None
    for name, parameter in inspect.signature(function).parameters.items():
        is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if hints.get(name) is Job or (name == "job" and name not in hints and cues):
            job = name
        elif is_positional and job is None and len(cues) != count:
            cues[name] = hints.get(name, Any)
        elif parameter.default is parameter.empty and parameter.kind.name not in ("VAR_POSITIONAL", "VAR_KEYWORD"):
            raise Invalid(f"after its cue it can be given only a Job, which {name!r} is not")
    if len(cues) < (count or 1):
        raise Invalid("it takes the accumulator and an element" if count == 2 else "its first parameter is its cue")
    return cues, job


def _spelt(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as an outline has them."""

    def spell(name: str, value: Any) -> Any:
        if name in DURATIONS:
            return duration(value)
        return texts(value) if name in ("tags", "where", "options") else value.title() if name == "function" else value

    return {RENAMED.get(name, name): spell(name, value) for name, value in options.items()}


def _present(hint: Any) -> Any:
    """A type without its `| None`."""
    if not is_optional(hint):
        return hint
    return functools.reduce(operator.or_, (arg for arg in get_args(hint) if arg is not type(None)))


def _leaves(hint: Any) -> Iterator[Any]:
    """The types of the entries in a return type."""
    if get_origin(hint) is Draft:
        yield from filter(is_record, get_args(hint))
    elif get_args(hint):
        for arg in get_args(hint):
            yield from _leaves(arg)
    elif hint not in (Any, object, ..., None, type(None), Draft, Motion, Contribution, list, tuple):
        yield hint


def _answer(kind: str, returns: Any, produced: str | None) -> tuple[list[str], Callable[[Any], str]]:
    """The types that a binding may write, and the way from its value to a verdict."""
    if kind == "ballot":
        return [], _value
    if kind == "propose":
        return [], lambda value: _next(Motion(value) if isinstance(value, str) else value, None)
    types = [_present(returns)] if kind == "reduce" else list(_leaves(returns))
    if produced is None and not all(map(is_record, types)):
        raise Invalid("it returns what is no dataclass or pydantic model, so name the type that it `produces`")
    produces = [name_of(each) for each in types] if produced is None else [produced]
    return produces, _value if kind == "reduce" else lambda value: _next(value, produced)


def _value(value: object) -> str:
    return dump({"value": plain(value)})


def _next(value: object, produced: str | None) -> str:
    verdict: dict[str, list[Any]] = {}
    _gather(value, produced, verdict)
    return dump(verdict)


def _gather(value: Any, produced: str | None, verdict: dict[str, list[Any]]) -> None:
    if value is None:
        return
    if isinstance(value, (list, tuple)) and (produced is None or any(isinstance(it, Draft) for it in value)):
        for each in value:
            _gather(each, produced, verdict)
    elif isinstance(value, (Motion, Contribution)):
        verdict.setdefault("motions" if isinstance(value, Motion) else "contributions", []).append(plain(value))
    elif isinstance(value, Draft):
        made = {"schema": name_of(type(value.entry), value.type or produced), "entry": plain(value.entry)}
        made |= {"space": value.space, "tags": list((value.tags or {}).items()), "key": value.key}
        made |= {"lease": duration(value.lease), "priority": value.priority, "delay": duration(value.delay)}
        verdict.setdefault("entries", []).append(made)
    else:
        verdict.setdefault("entries", []).append({"schema": name_of(type(value), produced), "entry": plain(value)})
