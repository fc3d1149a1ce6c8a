"""A tool's schema, and what it takes to check a call against it."""

from mantlet.config.inference import infer
from mantlet.guards.schema.cost import Cost
from mantlet.guards.schema.guard import SchemaGuard
from mantlet.protocol import strict
from tests.bounds.rows import row


@row(
    "Schema",
    "Subschemas that a tool's schema applies to one value",
    "guards.schema.cost:MAX_COST",
    "schema.unusable",
)
def subschemas(count):
    return SchemaGuard({"allOf": [{} for _ in range(count - 1)]}).check({}) is None


@row(
    "Schema",
    "The same, with those that reach it from the values around it",
    "guards.schema.cost:MAX_COST",
    "schema.invalid_arguments",
)
def nested_subschemas(count):
    def bringing(subschemas):
        return {"properties": {"a": {"allOf": [{} for _ in range(subschemas - 1)]}}}

    parts = [*({"$ref": "#/$defs/part"} for _ in range(99)), bringing(count - 99 * 100)]
    return SchemaGuard({"$defs": {"part": bringing(100)}, "allOf": parts}).check({"a": 1}) is None


@row(
    "Schema",
    "Malformed keywords in that schema",
    "guards.schema.guard:_MAX_SLIPS",
    "schema.unusable",
)
def slips(count):
    return (
        SchemaGuard({"properties": {f"a{n}": {"title": 1} for n in range(count)}}).check({}) is None
    )


@row(
    "Schema",
    "Bytes of the schema, times its malformed keywords",
    "guards.schema.guard:_MAX_RECOMPILED",
    "`schema.unusable`. A sixteenth of its compiled patterns counts too",
)
def recompiled(size):
    schema = {"title": 1, "description": 1, "$comment": ""}
    schema["$comment"] = "x" * ((size + 1) // 2 - len(strict.dumps(schema)))
    return SchemaGuard(schema).check({}) is None


@row(
    "Schema",
    "Bytes of its compiled patterns, by an estimate",
    "guards.schema.patterns:MAX_BYTES",
    "schema.unusable",
    lowered={"MAX_BYTES": 1 << 20},
)
def patterns(size):
    count = -(-size // (32 * 1024))  # each is 16 KiB, and as much again for its 16 characters
    properties = {str(n): {"pattern": f"^{n:014}$"} for n in range(count)}
    return SchemaGuard({"properties": properties}).check({}) is None


@row("Schema", "Different references in it", "guards.schema.cost:MAX_COST", "schema.unusable")
def references(count):
    unused = {str(n): {"$ref": f"#/$defs/{n}/not", "not": {}} for n in range(count)}
    return SchemaGuard({"$defs": unused}).check({}) is None


@row(
    "Schema",
    "The same, times the documents that it holds",
    "guards.schema.cost:_MAX_LOOK_UPS",
    "schema.unusable",
    lowered={"_MAX_LOOK_UPS": 1000},
)
def references_by_documents(count):
    unused = {str(n): {"$ref": f"#/$defs/{n}/not", "not": {}} for n in range(-(-count // 100))}
    documents = {f"d{n}": {"$id": f"urn:d:{n}"} for n in range(99)}
    return SchemaGuard({"$defs": unused | documents}).check({}) is None


@row(
    "Schema",
    "Subschemas within subschemas, down to one value",
    "guards.schema.cost:MAX_CHAIN",
    "`schema.invalid_arguments`, or `schema.unusable` if no arguments could pass",
)
def chained(count):
    levels, rest = divmod(count - 1, 10)
    level, arguments = {"$ref": "#/$defs/level"}, {}
    for _ in range(7):
        level = {"allOf": [level]}
    top = {"$ref": "#/$defs/level"}
    for _ in range(rest - 1 if rest else 9):
        top = {"allOf": [top]}
    for _ in range(levels - (not rest)):
        arguments = {"a": arguments}
    schema = top | {"$defs": {"level": {"properties": {"a": {"allOf": [level]}}}}}
    return SchemaGuard(schema).check(arguments) is None


@row(
    "Schema",
    "Look-ups of a subschema for a call's values",
    "guards.schema.cost:_MAX_LOOK_UPS",
    "schema.invalid_arguments",
    lowered={"_MAX_LOOK_UPS": 1000},
)
def look_ups(count):
    names = [str(n) for n in range(count - 1)]
    schema = {"properties": dict.fromkeys(names, True) | {"again": {"$ref": "#"}}}
    return SchemaGuard(schema).check(dict.fromkeys(names)) is None


@row(
    "Schema",
    "Steps of checking one call, about one for each subschema and value",
    "guards.schema.cost:MAX_STEPS",
    "schema.invalid_arguments",
    lowered={"MAX_STEPS": 10**6},
)
def schema_steps(count):
    # The arguments take 3 steps, each list 1, an item of `a` 5,000 and one of `b` 2.
    many, few = divmod(count - 5, 5000)
    few, odd = divmod(few, 2)
    lists = {"a": {"items": {"allOf": [{} for _ in range(4998)]}}, "b": {"items": {}}}
    arguments = {"a": [0] * many, "b": [0] * few} | ({"c": 0} if odd else {})
    return SchemaGuard({"properties": lists}).check(arguments) is None


@row(
    "Schema",
    "Bytes that naming a mismatch copies, with `anyOf` or `oneOf`",
    "guards.schema.cost:_MAX_COPIED",
    "The refusal does not say where it is",
)
def copied(size):
    cost = Cost({"anyOf": [False]})
    return cost.can_explain({"a": "x" * (size - len('[{"a":""}]') - 2 * 32)})


@row(
    "Schema",
    "Steps spent on reading a call's quoted numbers and missing defaults",
    "guards.schema.leniency:MAX_STEPS",
    "schema.invalid_arguments",
)
def lenient_steps(count):
    schema = {"properties": {"a": {"items": {"type": "integer"}}}}
    return SchemaGuard(schema).check({"a": ["1"] * (count - 2)}) is None


def guesses_path(schema):
    return bool(infer({"name": "read", "inputSchema": schema}).args)


@row(
    "Schema",
    "Arguments of one tool that `auto` looks at",
    "config.inference.arguments:MAX_ARGUMENTS",
    "The rest get no guard",
)
def inferred_arguments(count):
    return guesses_path({"properties": {str(n): {} for n in range(count - 1)} | {"path": {}}})


@row(
    "Schema",
    "Depth of an argument that `auto` looks at",
    "config.inference.arguments:MAX_DEPTH",
    "It gets no guard",
)
def inferred_depth(depth):
    schema = {"properties": {"path": {}}}
    for _ in range(depth - 1):
        schema = {"properties": {"a": schema}}
    return guesses_path(schema)


@row(
    "Schema",
    "Subschemas of one value that `auto` looks at",
    "guards.schema.branches:MAX_BRANCHES",
    "The rest are not read",
)
def inferred_branches(count):
    others = [{"title": "other"} for _ in range(count - 2)]
    return guesses_path({"anyOf": [*others, {"properties": {"path": {}}}]})
