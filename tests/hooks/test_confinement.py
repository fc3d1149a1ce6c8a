"""Which folder a command may write, when hooks wrap it in `mantlet exec`."""

import asyncio
import subprocess

import pytest

from tests.hooks.agent import agent_in, make_home
from tests.support.programs import require


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_home(tmp_path, monkeypatch)


async def test_without_a_project_the_agent_cannot_choose_one(project):
    (programs := project.parent / ".local/bin").mkdir(parents=True)
    async with agent_in(project.parent, config="hooks.exec = true") as agent:
        await agent.send("start", source="startup")
        agent.project = programs
        assert await agent.run("make") == "agent.no_project"
        assert await agent.use("Read", file_path=str(project / "README.md")) == "pass"


@pytest.mark.slow
async def test_a_task_in_a_worktree_of_claude_codes_can_write_there(project):
    require("bwrap")
    (worktree := project / ".claude/worktrees/task").mkdir(parents=True)
    async with agent_in(project, config="hooks.exec = true") as agent:
        await agent.send("start", source="startup")
        agent.project = worktree
        (worktree / "script").write_text("touch made ../../settings.json")
        answer = await agent.before("Bash", command="sh script")
    wrapped = answer["hookSpecificOutput"]["updatedInput"]["command"]
    await asyncio.to_thread(subprocess.run, ["bash", "-c", wrapped], cwd=worktree)
    assert (worktree / "made").exists()
    assert not (project / ".claude/settings.json").exists()
