"""Calls whose argument a guard checks. The server echoes it, so the time is still the proxy's."""

from collections.abc import Callable
from typing import NamedTuple

from harness.clients import WrongAnswer
from harness.gateways import POLICY, write_config

TABLES = """
permit (principal, action == Action::"read", resource is Table);
forbid (principal, action, resource in Table::"SCHEMA.pay") unless { principal in Team::"hr" };
forbid (principal, action, resource == Column::"SCHEMA.customers.tax_id");
"""
QUERY = (
    "SELECT c.name, sum(o.total) FROM customers c JOIN orders o ON o.customer_id = c.id "
    "WHERE o.total > {} GROUP BY c.name ORDER BY 2 DESC LIMIT 20"
)
SCHEMAS = {"postgres": "public", "sqlite": "main"}


class GuardedCall(NamedTuple):
    configs: dict
    """Mantlet's, by the name of their row."""
    text: Callable[[int], str]
    """The argument of each call. None repeats."""
    refused: dict
    """Arguments that must not pass, with the rule that stops each."""


def path_call(folder, calls):
    """Reads a file that exists, three folders below the root."""
    root = folder.resolve() / "project"

    def path(number):
        return root / "src" / "shop" / f"part_{number % 20}" / f"module_{number}.py"

    for file in map(path, range(calls)):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    config = _guarding(folder / "path", 'guard = "path", access = "read"', roots=[str(root)])
    refused = {f"{root}/../other.py": "path.outside_root", f"{root}/.env": "path.credential"}
    return GuardedCall({"Mantlet, guarded path": config}, lambda n: str(path(n)), refused)


def sql_call(folder):
    """Joins two tables. The policy is asked about both, and about four columns."""
    configs = {
        f"Mantlet, guarded SQL ({dialect}), 8 Cedar rules": _guarding(
            folder / dialect,
            f'guard = "sql", dialect = "{dialect}"',
            policy=POLICY + TABLES.replace("SCHEMA", schema),
        )
        for dialect, schema in SCHEMAS.items()
    }
    refused = {
        "DROP TABLE orders": "sql.",
        "SELECT amount FROM pay": "policy.forbidden",
        "SELECT tax_id FROM customers": "policy.forbidden",
    }
    return GuardedCall(configs, QUERY.format, refused)


def _guarding(folder, guard, policy=None, roots=()):
    config = write_config(folder, policy)
    keys = [f"roots = {list(roots)}", f"tools.echo.args.text = {{ {guard} }}"]
    config.write_text("\n".join([config.read_text(), *keys]))
    return config


def check_guarded(client, refused):
    for text, rule in refused.items():
        try:
            answer = client.call("echo", text=text)
        except WrongAnswer as refusal:
            if f"'rule': '{rule}" in (answer := str(refusal)):
                continue
        raise WrongAnswer(f"{text!r} was not refused by {rule}: {answer}")
