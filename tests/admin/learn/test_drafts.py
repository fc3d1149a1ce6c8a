"""What a draft makes of a log. The records are written by hand, through the real audit log."""

import contextlib
import sqlite3
import tomllib
from pathlib import Path

import pytest

from mantlet.admin.learn import calls, uses
from mantlet.cli import main
from mantlet.config import load
from mantlet.controls.policy.authorizer import Policy
from mantlet.controls.policy.stage import CallFacts
from mantlet.model import Caller, Resource
from tests.support.configs import write_config

ALL = "permit (principal, action, resource);"
ORDERS, PAY = ("table", "main.orders", "read"), ("table", "main.pay", "read")
TOOL = ("tool", "s/t", "call")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "root/src").mkdir(parents=True)

    def write(server=(), **settings):
        servers = {"s": {"command": ["unstarted"], "roots": ["root"], **dict(server)}}
        return write_config(tmp_path, servers, **settings)

    return write


def judged(made, *resources, user="ann", teams=(), **context):
    policy = Policy.load(made["policy"], load(made["config"]).settings.records)
    caller = Caller(user, user, teams=frozenset(teams))
    asked = (Resource(kind, str(name), action) for kind, name, action in resources)
    return [policy.verdict(caller, it, **context).outcome for it in asked]


def test_callers_and_actions_are_kept_apart(config, log, learn):
    log(ORDERS, teams=["sales"])
    log(ORDERS, teams=["sales"])
    log(("column", "main.pay.n", "write"), user="hal")
    log(method="prompts/get", tool="", name="greet")
    log(method="resources/read", tool="", name="Note://a/b%20c")
    made = learn("-c", config())
    writes = [("table", "main.orders", "write"), ("table", "main.pay", "write")]
    assert judged(made, ORDERS, PAY, *writes) == ["allow", "deny", "deny", "deny"]
    assert judged(made, ORDERS, PAY, *writes, user="hal") == ["deny", "deny", "deny", "allow"]
    assert judged(made, ORDERS, user="colleague", teams=["sales"]) == ["deny"]
    assert made["replay"]["unchanged"] == 5
    assert 'Table::"main.orders" // 2 calls, 20' in Path(made["policy"]).read_text()


def test_by_team_needs_all_of_the_callers_teams(config, log, learn):
    log(ORDERS, teams=["sales", "leads"])
    made = learn("-c", config(), "--by-team")
    assert judged(made, ORDERS, user="colleague", teams=["sales", "leads"]) == ["allow"]
    assert judged(made, ORDERS, user="colleague", teams=["sales"]) == ["deny"]


def test_what_did_not_plainly_pass_is_no_plain_permit(config, log, learn):
    hosts = [("host", f"{n}.test", "connect") for n in range(6)]
    log(hosts[0])
    log(hosts[1], outcome="deny", rule="url.denied_host")
    log(hosts[2], result={"status": "refused", "rule": "dlp.blocked"})
    log(hosts[3], findings=[{"rule": "policy.not_permitted"}, {"rule": "url.private_host"}])
    log(hosts[4], findings=[{"rule": "policy.not_permitted"}])
    log(hosts[5], approval="1")
    made = learn("-c", config())
    assert judged(made, *hosts) == ["allow", *["deny"] * 4, "hold"]
    assert judged(made, hosts[5], approved=True) == ["allow"]
    text = Path(made["policy"]).read_text()
    assert '//   Host::"4.test"' in text
    assert not any(f"{n}.test" in text for n in (1, 2, 3))
    notes = " ".join(made["notes"])
    for said in ("2 calls that Mantlet refused", "1 call that only report", "only with approval"):
        assert said in notes


def test_a_redirect_is_learnt_from_the_result(config, log, learn):
    later = {"kind": "host", "name": "b.test", "action": "connect"}
    log(("host", "a.test", "connect"), result={"status": "ok", "resources": [later]})
    assert judged(learn("-c", config()), tuple(later.values())) == ["allow"]


def test_the_draft_is_no_wider_than_the_present_policy(config, log, learn, tmp_path):
    policy = """
    @id("learnt-1") forbid (principal, action, resource == File::"root/src/key");
    permit (principal, action, resource is Tool); @permit(")") permit (principal in Team::"dev",
      action, resource is File in Folder::"root") unless { context.labels.contains("untrusted") };
    """
    file, key, other = (("file", tmp_path / "root/src" / it, "read") for it in ("a", "key", "b"))
    log(file, teams=["dev"])
    log(PAY, teams=["dev"])  # under an earlier policy
    made = learn("-c", config(policy=policy))
    assert judged(made, file, other, key, PAY, teams=["dev"]) == ["allow", "allow", "deny", "deny"]
    assert judged(made, file) == ["deny"]
    assert judged(made, file, teams=["dev"], labels=frozenset({"untrusted"})) == ["deny"]
    assert made["replay"]["newly_refused"]["count"] == 1


def test_records_keep_their_owners_rule(config, log, learn):
    policy = """permit (principal, action, resource is Tool);
    permit (principal, action, resource is Doc) when { principal == resource.owner };"""
    records = {"Doc": {"function": "unused:find", "attributes": {"owner": "user"}}}
    log(("record", "Doc/1", "read"))
    log(tool="search", user="hal")
    search = {"tools": {"search": {"filter": {"type": "Doc"}}}}
    made = learn("-c", config(search, policy=policy, records=records))
    asked = ("record", "Doc/2", "read"), ("record", "Doc/2", "write")
    assert judged(made, *asked, attributes={"owner": "ann"}) == ["allow", "deny"]
    assert judged(made, *asked, attributes={"owner": "hal"}) == ["deny", "deny"]
    assert judged(made, *asked, attributes={"owner": "hal"}, user="hal") == ["allow", "deny"]
    assert made["replay"]["cannot_tell"]["count"] == 1


def test_masked_names_and_new_links_open_nothing(config, log, learn, tmp_path):
    root, masked = tmp_path / "root", "<REDACTED_EMAIL_MASKED>"
    (root / "hr").mkdir()
    (root / "was-a-folder").symlink_to(root / "hr")
    log(("file", root / "src" / masked, "read"))
    log(("file", root / masked / "a", "read"))
    log(("file", root / "was-a-folder/a", "read"))
    log(method="resources/read", tool="", name="n" * 2048)
    made = learn("-c", config())
    files = (("file", root / it, "read") for it in ("src/x", f"{masked}/a", "hr/a"))
    assert judged(made, *files) == ["allow", "deny", "deny"]
    assert "In 2 calls, the log masked or cut a name" in made["notes"][0]
    assert "now a link" in made["notes"][1]
    assert made["replay"]["cannot_tell"]["count"] == 3
    [group] = made["replay"]["newly_refused"]["groups"]
    assert group["resource"] == f"read files in {root}/was-a-folder"


def test_a_file_opens_its_folder_but_no_folder_in_that(config, log, learn, tmp_path, monkeypatch):
    monkeypatch.setattr(uses, "_MOST_SUBFOLDERS", 2)
    root = tmp_path / "root"
    for name in ('src/k"eys', "src/lib/deep", "many/a", "many/b", "many/c", "all/below"):
        (root / name).mkdir(parents=True)
    work = ("src/a", "src/lib/deep/a", "many/file", "all/a", "all")
    for name in work:
        log(("file", root / name, "read"))
    log(("file", root / "src/lib/a", "read"), approval="1")
    made = learn("-c", config())

    def outcomes(*names):
        return set(judged(made, *(("file", root / it, "read") for it in names)))

    assert outcomes(*work, "src/b", "src/lib/deep/b", "all/below/a") == {"allow"}
    assert outcomes('src/k"eys/a', 'src/k"eys', "src", "many/other", "many/a/a") == {"deny"}
    assert outcomes("src/lib/a") == {"hold"}
    assert made["replay"]["unchanged"] == 6


def test_a_search_of_the_root_is_pointed_out(config, log, learn, tmp_path):
    log(("file", tmp_path / "root", "read"))
    made = learn("-c", config())
    assert made["replay"]["unchanged"] == 1
    assert "opens every folder in it" in made["notes"][0]


def test_lists_only_lose_entries(config, log, learn):
    hosts = ["*.a.test", "10.0.0.0/8", "b.test:8443", "c.test"]
    sql = {"guard": "sql", "dialect": "sqlite", "mode": "write", "allow_tables": ["o*"]}
    args = {"url": {"guard": "url", "allow_hosts": hosts}, "sql": sql}
    log(("host", "x.a.test", "connect"), ("host", "b.test", "connect"), ORDERS, PAY)
    made = learn("-c", config({"tools": {"t": {"args": args}}, "egress": hosts}))
    server = tomllib.loads(Path(made["config"]).read_text())["servers"]["s"]
    assert server["egress"] == hosts  # the log does not show a command's own connections
    assert server["tools"]["t"]["args"] == {
        "url": {"guard": "url", "allow_hosts": hosts[:3]},
        "sql": sql | {"mode": "read", "allow_tables": ["main.orders"]},
    }


@pytest.mark.parametrize(
    "layout",
    [
        "",
        'tools.query.args.sql.guard = "sql"\ntools.query.args.sql.dialect = "postgres"\n',
        '[http]\n[servers.s.tools."*".args.sql]\nguard = "sql" # mine\ndialect = "postgres"\n',
        '[servers.s.tools.query]\nargs.sql = { restore = ["email"] }\n',
    ],
)
def test_a_profiles_guard_is_narrowed_in_any_layout(log, learn, tmp_path, layout):
    file = tmp_path / "pg.toml"
    file.write_text(f'[servers.s]\ncommand = ["unstarted"]\nprofile = "postgres"\n{layout}')
    log(("table", "public.Orders", "read"), ("table", '"a.b".c', "read"), tool="query")
    guard = load(learn("-c", file)["config"]).settings.servers["s"].tools["query"].args["sql"]
    assert guard.allow_tables == ('"a.b".c', 'public."Orders"')
    assert bool(guard.restore) == ("restore" in layout)


@pytest.mark.parametrize(("table", "is_kept"), [("main.orders", True), ("main.pay", False)])
def test_policy_tests_stay_if_the_draft_passes(config, log, learn, tmp_path, table, is_kept):
    (tmp_path / "t.toml").write_text(f'[tests.a]\nuser="ann"\ntable="{table}"\nexpect="allow"')
    log(ORDERS)
    made = learn("-c", config(policy=ALL, policy_tests="t.toml"))
    assert bool(load(made["config"]).settings.policy_tests) == is_kept
    assert any("policy_tests is left out" in it for it in made["notes"]) != is_kept
    assert main(["check", "-c", made["config"]]) == 0


def test_a_test_of_a_call_meets_the_draft_and_not_the_old_policy(config, log, learn, tmp_path):
    test = '[tests.a]\nuser="nobody"\ntool="s/other"\nexpect="allow"'
    (tmp_path / "t.toml").write_text(test)
    log(ORDERS)
    assert main(["check", "-c", file := str(config(policy=ALL, policy_tests="t.toml"))]) == 0
    assert load(learn("-c", file)["config"]).settings.policy_tests is None


def test_nothing_is_overwritten_or_more_open(config, log, learn, tmp_path):
    log(ORDERS)
    (taken := tmp_path / "mantlet.learnt.cedar").write_text("mine")
    (file := config()).chmod(0o600)
    made = learn("-c", file)
    assert (Path(made["policy"]).name, taken.read_text()) == ("mantlet.learnt-2.cedar", "mine")
    assert Path(made["config"]).stat().st_mode & 0o777 == 0o600
    assert judged(learn("-c", made["config"]), ORDERS, PAY) == ["allow", "deny"]


def test_replay_groups_each_kind_of_change(config, log, learn, tmp_path, capsys):
    (new := tmp_path / "new.cedar").write_text(f"""{ALL}
    @id("no-pay") forbid (principal, action, resource == Table::"main.pay");
    forbid (principal, action == Action::"write", resource) unless {{ context.approved }};""")
    log(ORDERS)
    log(ORDERS, outcome="deny", rule="sql.table")
    log(ORDERS, outcome="hold", rule="flow.needs_approval")
    log(PAY, server="of-another-gateway")
    refused = [log(PAY) for _ in range(4)]
    held = log(("table", "main.orders", "write"))
    allowed = log(ORDERS, outcome="deny", rule="policy.forbidden")
    unread = log(outcome="deny", rule="policy.not_permitted", arguments={"sql": "SELECT 1"})
    found = learn("-c", config(), "--replay", new)
    assert (found["calls"], found["unchanged"]) == (10, 3)
    assert found["newly_refused"]["groups"] == [
        {
            "caller": "ann",
            "call": "s/t",
            "resource": "read table main.pay",
            "reason": "forbidden by no-pay",
            "count": 4,
            "examples": refused[:3],
        }
    ]
    for change, call in (("newly_held", held), ("newly_allowed", allowed), ("cannot_tell", unread)):
        assert [it["examples"] for it in found[change]["groups"]] == [[call]]
    assert main(["learn", "-c", str(config()), "--replay", str(new)]) == 0
    assert "Newly refused: 4\n" in capsys.readouterr().out
    assert not list(tmp_path.glob("*learnt*"))


def test_memory_is_bounded_and_the_loss_is_said(config, log, learn, monkeypatch):
    monkeypatch.setattr(uses, "MAX_USES", 2)
    monkeypatch.setattr(calls, "MAX_RUNNING", 1)
    log(ORDERS)
    log(PAY)
    made = learn("-c", config())
    assert judged(made, TOOL, ORDERS, PAY) == ["allow", "allow", "deny"]
    assert "the draft is full" in made["notes"][0]


def test_an_empty_stretch_or_a_changed_log_writes_nothing(config, log, state_folder, capsys):
    log(ORDERS)
    words = ["learn", "-c", str(file := config())]
    assert main([*words, "--until", "1h"]) == 2
    assert "no allowed call" in capsys.readouterr().err
    with contextlib.closing(sqlite3.connect(state_folder / "mantlet.db")) as database, database:
        database.execute("UPDATE audit SET record = replace(record, 'orders', 'pay')")
    assert main(words) == 1
    assert "does not verify" in capsys.readouterr().err
    assert not list(file.parent.glob("*learnt*"))


def test_a_permit_is_tied_to_the_tool_that_used_it(config, log, learn):
    log(ORDERS)
    log(PAY, tool="payroll")
    made = learn("-c", config())
    assert judged(made, ORDERS, PAY, call=CallFacts("s/t")) == ["allow", "deny"]
    assert judged(made, ORDERS, PAY, call=CallFacts("s/payroll")) == ["deny", "allow"]
    assert made["replay"]["unchanged"] == 2


def test_rules_on_arguments_are_kept_in_a_draft_and_replayed(config, log, learn, tmp_path):
    for arguments in ({"n": 7}, {"n": 700}, {"n": "<REDACTED_CARD_MASKED>"}, {}):
        log(arguments=arguments)
    small = (
        "permit (principal, action, resource) when { context.args has n && context.args.n < 9 };"
    )
    file = config({"tools": {"t": {"args": {"n": {"expose": "integer"}}}}}, policy=small)
    made = learn("-c", file)
    draft = Policy.load(made["policy"], declared=load(made["config"]).declared)
    asked = Caller("ann", "ann"), Resource(*TOOL)
    found = [draft.verdict(*asked, call=CallFacts(args={"n": n})).outcome for n in (8, 9)]
    assert found == ["allow", "deny"]
    replay = made["replay"]
    counts = [replay[change]["count"] for change in ("newly_refused", "cannot_tell")]
    assert (replay["unchanged"], counts) == (1, [1, 2])
