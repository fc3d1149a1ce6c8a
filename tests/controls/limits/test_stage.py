"""The limiter on a clock of the test's own, with its record stored as JSON between steps."""

import contextlib
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mantlet.config.limits import Limits, ToolLimits
from mantlet.config.settings import ServerSettings, Settings, ToolSettings
from mantlet.controls.limits import LimitsStage, Usage
from mantlet.engine.admissions import admission_of
from mantlet.mcp_calls import new_request
from mantlet.model import Answer, Caller, Decision, Refused


def request(tool="a", method="tools/call", caller="1", **params):
    return new_request(Caller(caller, "sales-user"), "s", method, tool, params)


class Agent:
    def __init__(self, tools=None, **limits):
        own = {name: ToolSettings(limits=ToolLimits(**it)) for name, it in (tools or {}).items()}
        servers = {"s": ServerSettings(tools=own)}
        self.limiter = LimitsStage(Settings(limits=Limits(**limits), servers=servers))
        self.usage, self.now = Usage(), 1_800_000_000.0

    def call(self, tool="a", result=None, denied=None, origin=None, **params):
        """The rule that refused it, if any."""
        call, message = request(tool, **params), result or {"content": []}
        call = replace(call, origin=origin and admission_of(Decision(origin, origin)))
        self.usage = msgspec.json.decode(msgspec.json.encode(self.usage), type=Usage)
        try:
            self.limiter.check(self.usage, call, self.now)
        except Refused as refused:
            self.told = int(re.search(r"etry in (\d+) second", refused.message)[1])
            denied = refused
        self.limiter.count(self.usage, call, denied, self.now)
        if denied:
            return denied.rule
        answer = Answer(
            message, msgspec.json.encode(message), message.get("resultType", "ok"), frozenset()
        )
        self.limiter.answered(self.usage, call, answer, self.now)
        return None


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from([1, 5, 16, 40]), st.lists(st.sampled_from([0, 0, 0.5, 1, 13]), min_size=90))
def test_no_minute_holds_more_than_the_rate_and_a_small_rate_is_exact(limit, pauses):
    agent, passed = Agent(calls_per_minute=limit), []
    for n, pause in enumerate(pauses):
        agent.now += pause
        room = sum(agent.now - then < 60 for then in passed) < limit
        if agent.call(n=n) is None:
            assert room
            passed.append(agent.now)
        else:
            assert not room or limit > 16


@pytest.mark.parametrize(
    ("limits", "rule"),
    [
        ({"calls_per_minute": 3}, "limit.rate"),
        ({"calls_per_minute": 4, "tools": {"a": {"calls_per_minute": 3}}}, "limit.tool_rate"),
        ({"identical_calls": 3}, "limit.loop"),
        ({"tools": {"a": {"identical_calls": 3}}}, "limit.loop"),
        ({"bytes_per_minute": 40}, "limit.bytes"),
        ({"tools": {"a": {"bytes_per_minute": 40}}}, "limit.tool_bytes"),
    ],
)
def test_a_caller_that_keeps_trying_gets_in_when_it_was_told(limits, rule):
    agent = Agent(**limits)
    for _ in range(3):
        assert agent.call() is None
        agent.now += 2.5
    assert agent.call() == rule
    for _ in range(agent.told):
        assert agent.call() == rule
        agent.now += 1
    assert agent.call() is None


def test_refused_calls_count():
    agent = Agent(calls_per_minute=2)
    rules = [agent.call(denied=Refused("path.outside_root", "")) for _ in range(3)]
    assert rules == ["path.outside_root", "path.outside_root", "limit.rate"]


def test_the_loser_of_a_race_is_refused_as_it_is_counted():
    agent = Agent(calls_per_minute=1)
    agent.limiter.check(agent.usage, request(), agent.now)
    assert agent.call() is None
    with pytest.raises(Refused, match="Retry in 60 seconds"):
        agent.limiter.count(agent.usage, request(), None, agent.now)


@pytest.mark.parametrize("overtaken_by", ["call", "answer", "process"])
def test_only_a_call_that_nothing_has_overtaken_is_not_checked_again(overtaken_by):
    limiter, usage, call = Agent(calls_per_minute=1, bytes_per_minute=1).limiter, Usage(), request()
    limiter.check(usage, call, 0)
    if overtaken_by == "call":
        limiter.count(usage, request(), None, 0)
    elif overtaken_by == "answer":
        limiter.answered(usage, request(), Answer({}, b"{}", "ok", frozenset()), 0)
    else:
        usage = Usage({"limits.calls_per_minute": [0, 1]})
    with pytest.raises(Refused, match="Retry in 60 seconds"):
        limiter.count(usage, call, None, 0)


@contextlib.contextmanager
def running(limiter, call):
    places = limiter.enter(call)
    yield
    limiter.leave(places)


@pytest.mark.parametrize("method", ["ping", "initialize", "tools/list"])
def test_routine_requests_are_neither_counted_nor_limited(method):
    agent = Agent(calls_per_minute=1, bytes_per_minute=1, concurrent_calls=1)
    assert [agent.call(method=method), agent.call(), agent.call(method=method)] == [None] * 3
    with running(agent.limiter, request()), running(agent.limiter, request(method=method)):
        assert agent.call() is not None


def test_a_clock_that_is_set_back_locks_nobody_out():
    agent = Agent(calls_per_minute=1)
    agent.call()
    agent.now -= 3600
    assert [agent.call(), agent.call()] == [None, "limit.rate"]


def test_the_limits_of_any_tool_are_shared_and_hold_beside_a_tools_own():
    agent = Agent({"a": {"calls_per_minute": 1}, "*": {"calls_per_minute": 3}})
    assert [agent.call(tool) is None for tool in "aabcd"] == [True, False, True, True, False]
    assert agent.call(method="prompts/get") is None


def test_a_tasks_result_is_charged_to_its_tool():
    agent = Agent({"a": {"bytes_per_minute": 5}})
    assert agent.call("task-1", method="tasks/result", origin=request()) is None
    assert [agent.call("a"), agent.call("b")] == ["limit.tool_bytes", None]


@pytest.mark.parametrize("cycle", ["a", "ab", "abc", "abcdefgh"])
def test_a_cycle_is_refused_on_its_fourth_turn_until_something_new_happens(cycle):
    agent = Agent(identical_calls=3)
    for n, tool in enumerate(cycle * 3):
        assert agent.call(tool, {"content": [], "_meta": {"n": n}}, _meta={"n": n}) is None
    assert {agent.call(tool) for tool in cycle} == {"limit.loop"}
    assert [agent.call("edit"), agent.call(cycle[-1])] == [None, None]


@pytest.mark.parametrize(
    "step",
    [
        lambda agent, n: agent.call("poll", {"done": n}),
        lambda agent, n: agent.call("read") or agent.call("edit", arguments={"line": n}),
        lambda agent, n: agent.call("task-1", method="tasks/get"),
        lambda agent, n: agent.call("ask", {"resultType": "input_required"}, requestState="s"),
        lambda agent, n: agent.call("ask", inputResponses={"q": n}),
        lambda agent, n: agent.call("patient"),
    ],
)
@pytest.mark.parametrize("limit", [2, 3])
def test_ordinary_repetition_is_no_loop(step, limit):
    agent = Agent({"patient": {"identical_calls": 20}}, identical_calls=limit)
    assert [step(agent, n) for n in range(20)] == [None] * 20


def test_places_are_per_caller_and_tool_and_are_given_back():
    limiter = Agent({"a": {"concurrent_calls": 1}}, concurrent_calls=2).limiter

    def rule(call):
        try:
            with running(limiter, call):
                return None
        except Refused as refused:
            return refused.rule

    with running(limiter, request()):
        assert rule(request()) == "limit.tool_concurrency"
        with running(limiter, request("b")):
            assert [rule(request("c")), rule(request(caller="2"))] == ["limit.concurrency", None]
    assert (rule(request()), limiter.under_way) == (None, 0)


@pytest.mark.parametrize("distinct", [1, 8, 5000])
def test_the_record_stays_small_under_high_limits(distinct):
    agent = Agent(calls_per_minute=10**6, identical_calls=10**6, bytes_per_minute=10**9)
    for n in range(2000):
        agent.now += 0.1
        assert agent.call(f"tool-{n % distinct}") is None
    assert len(msgspec.json.encode(agent.usage)) < 3000
