"""Reads the configs, has each server judged, and tries the sandbox tiers meanwhile."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from mantlet import config
from mantlet.admin import clients
from mantlet.admin.clients import coverage
from mantlet.admin.clients.entries import located
from mantlet.admin.clients.locations import find_hook_files
from mantlet.admin.clients.masking import masked
from mantlet.admin.clients.reading import read_settings
from mantlet.admin.doctor import entries
from mantlet.admin.doctor.entries import check_secrets
from mantlet.admin.doctor.findings import Diagnosis, Subject, some_of
from mantlet.admin.doctor.guarded import GuardedServer
from mantlet.admin.doctor.hooks import check_hooks
from mantlet.admin.doctor.servers import (
    check_sandbox,
    check_server,
    check_states,
    check_tier,
    probes_for,
)
from mantlet.admin.doctor.versions import check_versions
from mantlet.admin.unstarted import load_unstarted
from mantlet.config import servers
from mantlet.config.document import document
from mantlet.config.expansion import absolute
from mantlet.config.hooks import is_user_config, user_config
from mantlet.model import SetupError, object_at
from mantlet.sandbox.probing import Probe, probe
from mantlet.sandbox.tiers import TIERS

T = TypeVar("T")

_PROBE_SECONDS, _BUILD_SECONDS = 15, 900
_NO_CLIENTS = Diagnosis(
    "note",
    "config.none",
    "No client's config was found, for you or in this folder.",
    "Name one with --client-config FILE, or a Mantlet config with -c FILE.",
)


class Examination:
    """What the user named raises `SetupError` if it is broken. What was found gives a finding."""

    def __init__(
        self, file: str | None, client_files: Sequence[str], *, may_start: bool = True
    ) -> None:
        self._may_start = may_start
        self._subjects: list[Subject] = []
        self._guarded: dict[tuple[str, str], tuple[Subject, GuardedServer]] = {}
        self._read: set[str] = set()
        self.client_files: list[str] = []
        """Those that list servers."""
        if file is not None:
            self._add_config(absolute(file, os.getcwd()))
        self._hook_files = find_hook_files(client_files)
        for name in client_files:
            if not any(row.has_own_hook_file for row in find_hook_files([name]).values()):
                self._add_client(clients.read(name))
        for found, client in () if client_files else clients.find().items():
            try:
                self._add_client(clients.read(found, client))
            except SetupError as error:
                self._add(found, None, [_invalid(error)], client.name)
        if not client_files:
            self._add_unused_tables()

    @property
    def guarded(self) -> list[tuple[Subject, GuardedServer]]:
        """The servers behind Mantlet, each with what has been found of it."""
        return list(self._guarded.values())

    async def run(self, *, all_tiers: bool, on_wait: Callable[[list[str]], None]) -> list[Subject]:
        """`on_wait` is told what is still going on, whenever that changes."""
        waiting: list[str] = []

        async def shown(label: str, work: Awaitable[T]) -> T:
            waiting.append(label)
            on_wait(waiting)
            try:
                return await work
            finally:
                waiting.remove(label)
                on_wait(waiting)

        states = await check_states(server for _, server in self._guarded.values())
        seconds = _BUILD_SECONDS if all_tiers else _PROBE_SECONDS
        async with asyncio.TaskGroup() as group:
            probing = {
                tier: group.create_task(shown(tier, probe(tier, seconds, may_build=all_tiers)))
                for tier in TIERS
            }
            checking = [
                (subject, server, group.create_task(shown(server.name, check_server(server))))
                for subject, server in self._guarded.values()
            ]
        probes = {tier: task.result() for tier, task in probing.items()}
        for subject, server, task in checking:
            sandbox = check_sandbox(server, await probes_for(server, probes))
            subject.findings.extend((*task.result(), *sandbox))
        await self._add_hooks(probes.get("namespace"))
        if not self._subjects:
            self._add(None, None, [_NO_CLIENTS])
        self._add(None, None, [*states, *map(check_tier, probes.values())])
        return self._concluded()

    async def read(self) -> list[Subject]:
        """What the configs and the pins tell. No sandbox is tried."""
        for subject, server in self._guarded.values():
            subject.findings += await check_server(replace(server, may_start=self._may_start))
        await self._add_hooks(None)
        return self._concluded()

    def _concluded(self) -> list[Subject]:
        for subject, server in self._guarded.values():
            subject.coverage, subject.name_in_mantlet = _coverage(subject, server), server.name
        return [_without_secrets(subject) for subject in self._subjects if subject.findings]

    def _add(
        self, file: str | None, server: str | None, findings: list[Diagnosis], agent: str = ""
    ) -> Subject:
        self._subjects.append(Subject(file, server, findings, agent=agent))
        return self._subjects[-1]

    async def _add_hooks(self, sandbox: Probe | None) -> None:
        for file, client in self._hook_files.items():
            try:
                read = read_settings(file, client)
                self._add(file, None, await check_hooks(read, sandbox), client.name)
            except SetupError as error:
                if not any(_invalid(error) in subject.findings for subject in self._subjects):
                    self._add(file, None, [_invalid(error)], client.name)

    def _add_client(self, read: clients.ClientConfig) -> None:
        self.client_files.append(read.file)
        if not read.entries:
            empty = Diagnosis("ok", "config.empty", "It has no servers.")
            self._add(read.file, None, [empty], read.client.name)
        for entry in read.entries:
            name = f"{entry.name} (in {entry.project})" if entry.is_under_project else entry.name
            findings = list(entries.check_entry(entry, self._may_start))
            subject = self._add(entry.file, name, findings, read.client.name)
            subject.is_wrapped = entry.wrapped is not None
            try:
                self._follow(entry, subject)
            except SetupError as error:
                subject.findings.append(_invalid(error))

    def _follow(self, entry: clients.ClientEntry, subject: Subject) -> None:
        if (wrapped := entry.wrapped) is None or not entries.can_start(entry, wrapped):
            return
        if wrapped.config is None:
            self._guarded[entry.file, repr(entry.path)] = (
                subject,
                entries.guarded_by(entry, wrapped),
            )
            return
        file = located(entry, wrapped.config)
        if not os.path.isfile(file):
            raise SetupError(f"its config {file} is not a file. Correct the path after -c.")
        self._add_config(file, entry)
        subject.findings.append(
            Diagnosis("ok", "server.wrapped", f"It runs behind Mantlet, by {file}.")
        )

    def _add_unused_tables(self) -> None:
        """A table under a misspelt name guards nothing, and no gateway can tell."""
        used = {server.name for _, server in self.guarded if server.config.user_file}
        if not used:  # otherwise the file has been seen to load
            return
        with document(user_config(), may_be_missing=True) as tables:
            written = object_at(tables, "servers")
        unused = written.keys() - used - {servers.EVERY_ENTRY}
        if names := sorted(name for name in unused if not _is_server(written[name])):
            message = f"No entry found here follows these server tables: {some_of(names)}."
            fix = "Give each the name that follows --name, unless it is for another project."
            self._add(user_config(), None, [Diagnosis("note", "config.unused", message, fix)])

    def _add_config(self, file: str, entry: clients.ClientEntry | None = None) -> None:
        with document(file) as tables:
            written = object_at(tables, "servers")
        if not any(map(_is_server, written.values())):
            # This says what is wrong.
            config.load(file, or_hooks=True, with_entries=is_user_config(file))
        if (real := os.path.realpath(file)) not in self._read:
            self._read.add(real)
            self._add(file, None, list(check_secrets({**tables, "servers": None})))
        only = entry and entry.wrapped and entry.wrapped.server
        # A table with no command only tunes an entry, and is examined with that.
        for name in [only] if only else [name for name in written if _is_server(written[name])]:
            if (real, name) in self._guarded:
                continue
            server = GuardedServer(load_unstarted(file, name)[0], name, is_asked_for=entry is None)
            findings = [
                *check_versions(written[name].get("command", ())),
                *check_secrets(written[name]),
            ]
            server = entries.in_state_of(entry, server) if entry else server
            self._guarded[real, name] = self._add(file, name, findings), server


def _coverage(subject: Subject, server: GuardedServer) -> coverage.Coverage:
    """Once its tools have been seen, they say whether it has any need of guards and labels."""
    found = coverage.of(server.settings, server.config.settings.mode)
    checks = {finding.check for finding in subject.findings}
    lacks = dict.fromkeys(found.lacks, True)
    if "tools.guarded" in checks or any(check.startswith("unguarded.") for check in checks):
        lacks["guards"] = any(check.startswith("unguarded.") for check in checks)
        lacks["labels"] = "tools.unlabelled" in checks
    has = tuple(part for part in found.has if not lacks.get(part))
    return replace(found, has=has, lacks=tuple(part for part in lacks if lacks[part]))


def _is_server(table: object) -> bool:
    return not isinstance(table, dict) or servers.kind_of(table) is not None


def _invalid(error: SetupError) -> Diagnosis:
    return Diagnosis("fix", "config.invalid", "It could not be examined.", str(error))


def _without_secrets(subject: Subject) -> Subject:
    findings = [
        replace(
            finding,
            message=masked(finding.message),
            fix=masked(finding.fix),
            lines=(*map(masked, finding.lines),),
        )
        for finding in subject.findings
    ]
    return replace(subject, server=subject.server and masked(subject.server), findings=findings)
