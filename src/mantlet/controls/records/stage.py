"""Looks up the records that a call touches, and filters those that a result names."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any

from mantlet.config.records import FilterSettings
from mantlet.config.settings import Settings
from mantlet.controls.policy.stage import FEW_RESOURCES, PolicyStage
from mantlet.controls.records.uris import ResourceRules
from mantlet.guards.record import record
from mantlet.model import Admission, Finding, Json, Refused, Resource, Result, object_at, objects_at

if TYPE_CHECKING:
    from mantlet.controls.records.lookup import Records
from mantlet.system.threads import off_loop_if


class RecordsStage:
    """With `given`, nothing is looked up: a record has those attributes, or does not exist."""

    def __init__(
        self,
        settings: Settings,
        policy: PolicyStage,
        given: Mapping[str, Json | None] | None = None,
    ) -> None:
        self._policy = policy
        self._given = given
        self._records: Records | None = None
        if settings.records and given is None:
            from mantlet.controls.records import lookup

            self._records = lookup.Records(settings.records)

    async def look_up(self, resources: Iterable[Resource]) -> dict[str, Json | None]:
        """The attributes of the records among `resources`. A failure is never relaxed."""
        names = sorted({resource.name for resource in resources if resource.kind == "record"})
        if not names or self._given is not None:
            return {name: (self._given or {}).get(name) for name in names}
        if self._records is None:
            raise LookupError("the config has no [records]")
        return await self._records.look_up(names)

    async def filter_output(
        self, call: Admission, result: Result, settings: FilterSettings
    ) -> Json:
        """A tool's result without the records that the caller may not read."""
        from mantlet.controls.records.filtering import filtered

        async def allowed(ids: list[Any]) -> list[bool]:
            return await self._readable(call, ids, lambda own: [record(settings.type, own, "read")])

        message, member = result.message, result.tool_output
        is_enforced = call.decision.mode == "enforce"
        try:
            kept, dropped = await filtered(
                message[member] if member else message, settings, allowed
            )
        except Refused as refused:
            if is_enforced or refused.rule == "policy.lookup_failed":
                raise
            call.progress.findings.append(refused.finding)
            return message
        _note_dropped(call, dropped)
        if not is_enforced:
            return message
        return {**message, member: kept} if member else kept

    async def filter_uris(
        self, call: Admission, result: Result, message: Json, rules: ResourceRules
    ) -> Json:
        """The same, where a list, a completion, a read or a notice names resources."""
        request, listing = call.request, result.listing
        is_enforced = call.decision.mode == "enforce"
        if (uri := result.changed_resource) is not None:
            is_hidden = rules.has_guards and not await self._filtered(call, [uri], rules.touched_by)
            if is_hidden and is_enforced:
                raise Refused("policy.not_permitted", "the caller may not know of this resource.")
            return message
        if result.status == "interim":
            return message
        if request.kind == "resource_completion":
            values = object_at(message, "completion").get("values")
            if type(values) is list and rules.guards_completion(request):
                kept = await self._filtered(
                    call, values, lambda value: rules.touched_by_completion(request, value)
                )
                if is_enforced:  # and without a total, which would count the others
                    return {**message, "completion": {"values": kept}}
            return message

        def touched(item: Json) -> list[Resource]:
            if listing is not None:
                return rules.touched_by(str(item.get("uri")))
            with contextlib.suppress(Refused):  # a part of what was asked for may have any URI
                named = rules.touched_by(str(item.get("uri")))
                return [resource for resource in named if resource not in call.decision.resources]
            return []

        if listing is not None and listing.kind in ("resource", "template"):
            member = listing.member
            uris = [str(item.get(listing.key)) for item in objects_at(message, member)]
        elif request.kind == "resource" and result.status != "error":
            member, uris = "contents", [request.name]
        else:
            return message
        self._policy.coverage.note_uncovered(
            request.server, (uri for uri in uris if not rules.covers(uri))
        )
        items = message.get(member)
        are_templates = listing is not None and listing.kind == "template"
        if not rules.has_guards or type(items) is not list or are_templates:
            return message
        kept = await self._filtered(call, items, touched)
        return {**message, member: kept} if is_enforced else message

    async def close(self) -> None:
        """Close the sources."""
        if self._records is not None:
            await self._records.close()

    async def _filtered(
        self, call: Admission, items: list[Any], touched: Callable[[Any], list[Resource]]
    ) -> list[Any]:
        kept = list(compress(items, await self._readable(call, items, touched)))
        _note_dropped(call, len(items) - len(kept))
        return kept

    async def _readable(
        self, call: Admission, items: list[Any], touched: Callable[[Any], list[Resource]]
    ) -> list[bool]:
        """For each item, whether its guards accept it and the caller may read its records."""

        def records_of(item: Any) -> list[Resource] | None:
            with contextlib.suppress(Refused):
                return touched(item)
            return None

        def judge_all() -> list[bool]:
            objection_to = self._policy.objection_to
            return [found is not None and not objection_to(call, found, records) for found in named]

        are_many = len(items) > FEW_RESOURCES
        named = await off_loop_if(are_many, lambda: [records_of(item) for item in items])
        records = await self.look_up(resource for found in named for resource in found or ())
        return await off_loop_if(are_many, judge_all)


def _note_dropped(call: Admission, count: int) -> None:
    if count:
        call.progress.findings.append(Finding("policy.filtered", f"{count} items may not be read."))
