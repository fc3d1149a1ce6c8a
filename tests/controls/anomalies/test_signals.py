"""Each signal, the ordinary work that must not show it, and what follows from it."""

import msgspec
import pytest
from msgspec.structs import replace

from mantlet.config.anomalies import AnomalySettings
from mantlet.config.settings import ServerSettings, Settings
from mantlet.controls.anomalies import AnomaliesStage, Baseline, restore
from mantlet.engine.decide import enforce_or_report
from mantlet.model import Answer, Caller, Finding, Held, Refused, Resource
from tests.support.calls import new_decision

DENIED = Refused("policy.denied", "no.")
OUTWARD = {"tool_labels": frozenset({"outward"})}


def a_call(tool="get", arguments=None, method="tools/call", **fields):
    params = {"arguments": arguments}
    return new_decision(Caller("id", "sales-user"), "docs", method, tool, params, {}, **fields)


class Agent:
    """Goes through the pipeline's steps, with the baseline stored between them."""

    def __init__(self, mode="enforce", **settings):
        servers = {"docs": ServerSettings()}
        own = AnomalySettings(**settings)
        self.anomalies = AnomaliesStage(Settings(mode=mode, servers=servers, anomalies=own))
        self.baseline, self.now, self.alerts, self.mode = Baseline(), 1e9, [], mode

    def call(self, *about, refused=None, error=False, size=500, times=1, findings=(), **fields):
        for _ in range(times):
            call = a_call(*about, mode=self.mode, **fields)
            self.now += 1
            call = replace(call, signals=self.anomalies.signals(self.baseline, self.now))
            call = enforce_or_report(call, *self.anomalies.check(self.baseline, call))
            self._store(self.anomalies.decided, call, refused)
            if refused is None:
                answer = Answer({}, bytes(size), "error" if error else "ok", frozenset())
                self._store(self.anomalies.answered, call, answer, findings)
        return call

    def _store(self, step, *arguments):
        self.alerts += step(self.baseline, *arguments, self.now)
        self.stored = msgspec.json.encode(self.baseline)
        self.baseline = msgspec.json.decode(self.stored, type=Baseline)

    @property
    def rules(self):
        return [alert["rule"].removeprefix("anomaly.") for alert in self.alerts]


def test_a_run_of_refusals_alerts_once_an_episode():
    agent = Agent()
    agent.call(refused=DENIED, times=9)
    assert agent.alerts == []
    call = agent.call(refused=DENIED, times=30)
    assert (call.signals, call.holds) == ({"refusals"}, ())
    [alert] = agent.alerts
    assert alert["action"] == "alert"
    assert alert["message"].startswith("10 calls")
    agent.now += 1000
    assert agent.call(refused=DENIED, times=9).signals == set()
    agent.call(refused=DENIED)
    assert agent.rules == ["refusals"] * 2


def test_scattered_refusals_holds_and_our_own_faults_are_no_run():
    agent = Agent()
    for _ in range(30):
        agent.call(refused=DENIED)
        agent.call(times=2)
    agent.call(refused=Held("flow.outward", "wait."), times=30)
    agent.call(refused=Refused("policy.state_unavailable", "later."), times=30)
    assert agent.alerts == []


@pytest.mark.parametrize(
    "arguments",
    [
        lambda n: {"id": n},
        lambda n: {"id": 70_000 - n},
        lambda n: {"id": 100 * n},
        lambda n: {"id": n ^ 1},
        lambda n: {"pageId": f"{n:04}", "format": "text"},
        lambda n: {"document": f"doc-{n}"},
        lambda n: {"repo": "shop", "issue_number": n},
        lambda n: {"url": f"https://example.com/v2/invoices/{n}.pdf"},
    ],
)
def test_ids_in_sequence(arguments):
    agent = Agent()
    for n in range(40):
        agent.call("get", arguments(n))
        agent.call("note", {"text": "in between"})
    assert agent.rules == ["enumeration"]
    assert agent.alerts[0]["message"] == "docs/get was called with 15 ids in sequence."


@pytest.mark.parametrize(
    "arguments",
    [
        lambda n: {"page": n},
        lambda n: {"id": 7, "pageNumber": n},
        lambda n: {"id": 7, "offset": 50 * n},
        lambda n: {"after_id": n},
        lambda n: {"path": f"chapter-{n}"},
        lambda n: {"url": f"https://example.com/list?page={n}"},
        lambda n: {"uri": f"file:///notes/{n}.md"},
        lambda n: {"id": n % 3},
        lambda n: {"id": n**3 * 7919 % 10007},
        lambda n: {"a": n, "b": 1},
    ],
)
def test_paging_and_reading_are_ordinary(arguments):
    agent = Agent()
    for n in range(100):
        agent.call("get", arguments(n), error=n % 4 == 0)
    assert agent.alerts == []


@pytest.mark.parametrize("outcome", [{"error": True}, {"refused": DENIED}])
def test_many_ids_that_fail_but_not_the_same_few(outcome):
    agent = Agent(refusals="off")
    for n in range(40):
        agent.call("get", {"user": "abc"[n % 3]}, **outcome)
    assert agent.alerts == []
    for name in "defghijklmnop":
        agent.call("get", {"user": name}, **outcome)
    assert agent.rules == ["enumeration"]
    assert "12 different ids" in agent.alerts[0]["message"]


@pytest.mark.parametrize(
    ("calls", "usual", "then", "rules"),
    [
        (60, 500, 300_000, ["volume"]),
        (60, 500, 20_000, []),
        (60, 200_000, 300_000, []),
        (5, 500, 300_000, []),
    ],
)
def test_volume_is_judged_by_the_callers_own_norm(calls, usual, then, rules):
    agent = Agent()
    agent.call(size=usual, times=calls)
    agent.call(size=then, times=20)
    assert agent.rules == rules
    assert all("norm is 10,000 bytes" in alert["message"] for alert in agent.alerts)


@pytest.mark.parametrize(
    "risk",
    [
        OUTWARD,
        {"resources": [Resource("file", "/a", "write")]},
        {"resources": [Resource("program", "ls", "run")]},
    ],
)
def test_only_the_first_use_of_a_risky_tool_after_the_baseline(risk):
    agent = Agent()
    agent.call("early", times=60, **risk)
    agent.call("reader", resources=[Resource("file", "/a", "read")])
    assert agent.alerts == []
    agent.call("late", times=3, **risk)
    assert agent.rules == ["new_tool"]
    assert "docs/late" in agent.alerts[0]["message"]


def test_sandbox_findings():
    agent = Agent()
    agent.call(findings=[Finding("policy.filtered", "2 items.")])
    assert agent.alerts == []
    agent.call(findings=[Finding("sandbox.limit", "the run hit 256 MB.")], times=2)
    assert agent.rules == ["sandbox"]
    assert "256 MB" in agent.alerts[0]["message"]


def test_a_hold_spares_lists_and_ends_with_its_signal():
    agent = Agent(refusals="hold")
    agent.call(refused=DENIED, times=10)
    assert [it.rule for it in agent.call().holds] == ["anomaly.refusals"]
    assert agent.call(method="tools/list").holds == ()
    agent.now += 900
    assert agent.call().holds == ()


def test_a_suspension_lasts_until_it_is_ended():
    agent = Agent(refusals="suspend")
    agent.call(refused=DENIED, times=10)
    agent.now += 10**6
    with pytest.raises(Refused, match="suspended"):
        agent.call()
    agent.call(method="initialize")
    restore(agent.baseline)
    assert agent.call(refused=DENIED, times=2).signals == set()


@pytest.mark.parametrize("response", ["hold", "suspend"])
def test_report_mode_only_alerts(response):
    agent = Agent("report", refusals=response)
    assert agent.call(refused=DENIED, times=12).holds == ()
    assert [alert["action"] for alert in agent.alerts] == ["alert"]


def test_a_transaction_that_runs_twice_logs_once(caplog):
    agent, call, findings = Agent(), a_call(), [Finding("sandbox.limit", "hit.")]
    for _ in range(2):
        assert agent.anomalies.answered(
            Baseline(), call, Answer({}, b"", "ok", frozenset()), findings, 1
        )
    assert caplog.text.count("anomaly.sandbox") == 1


def test_the_baseline_is_bounded_and_holds_no_value():
    agent = Agent()
    for n in range(2000):
        agent.call(f"tool{n // 20}", {"id": f"canary{987654321 + n}"}, error=True, **OUTWARD)
    for odd in ([1], "text", {"id": "\ud800"}, {"id": 10**5000}, {"id": [1]}):
        agent.call("get", odd, refused=DENIED)
    assert len(agent.stored) < 2000
    assert b"canary" not in agent.stored
    assert b"98765" not in agent.stored
