"""The caller's PostgreSQL role: its name, and the statements that cannot leave it.

PostgreSQL lets any statement go back to the role that logged in, and no setting forbids that.
So the check here is the server's own, and neither report mode nor `lift` reaches it.
"""

import json
import re
from collections.abc import Iterable

from mantlet.gateway.builtin.sql.rows import QueryFailed
from mantlet.guards import SqlGuard
from mantlet.model import Caller, Refused, SetupError

_SUBJECT = "{subject}"
_NAME_BYTES = 63  # PostgreSQL cuts a longer name, which may then be somebody else's
_WAYS_OUT = (
    "set_config",
    # These run a query that is given as text, which no check has seen.
    "query_to_xml",
    "query_to_xmlschema",
    "query_to_xml_and_xmlschema",
    "ts_rewrite",
    "ts_stat",
)
_HARMLESS_TO_THE_ROLE = ("sql.lock", "sql.credential_catalog")

NO_ROLE = "You have no role in this database that Mantlet may use. Ask the operator for one."


class Role:
    """The `role` of a `sql` server, as a template for each caller."""

    def __init__(self, template: str, allow_functions: Iterable[str] = ()) -> None:
        if (
            not template
            or not template.isprintable()
            or re.search("[{}]", template.replace(_SUBJECT, ""))
        ):
            raise SetupError(
                "The sql server's role is not a template. "
                'Write a name, "{subject}" or "app_{subject}".'
            )
        self._template = template
        # Whether a statement may write, and which tables it may name, is decided elsewhere.
        self._guard = SqlGuard(
            "postgres", mode="write", allow_functions=allow_functions, lift=_HARMLESS_TO_THE_ROLE
        )
        for function in _WAYS_OUT:
            try:
                self._guard.check(f"SELECT pg_catalog.{function}()")
            except Refused:
                continue
            raise SetupError(
                f"The sql server's allow_functions admits {function}, with which a query can leave "
                "its role. Take it out, or remove role."
            )

    def name(self, caller: Caller) -> str:
        name = self._template.replace(_SUBJECT, caller.subject)
        if not caller.subject or not name.isprintable() or len(name.encode()) > _NAME_BYTES:
            raise QueryFailed(NO_ROLE)
        return name

    def settings(self, caller: Caller) -> dict[str, str]:
        """For row-level policies. A statement that cannot leave the role cannot change these."""
        if not caller.subject.isprintable():
            raise QueryFailed(NO_ROLE)
        return {
            "mantlet.subject": caller.subject,
            "mantlet.teams": json.dumps(sorted(caller.teams)),
        }

    def check(self, sql: str) -> None:
        try:
            self._guard.check(sql)
        except Refused as refused:
            raise QueryFailed(
                f"Not run, because it might leave your database role. {refused}"
            ) from None
