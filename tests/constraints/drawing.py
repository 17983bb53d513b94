"""Random schemas, and random texts that a compiled one accepts."""

from unmask.constraints.formats import FORMATS

NAMES = "a", "b", "c", "é", 'q"', "x1"
PATTERNS = (
    "^a",
    "b$",
    r"^\d+$",
    "red|green",
    r"^[^\s]*$",
    r"^\w{2,4}$",
    r"^(?!a).+$",
    r"\\",
    "(?i)é",
)
VALUES = None, True, 0, 1, -2.5, "", "a", "12", "é\n", [], [1], {"a": 1}
BOUNDS = -100, -1.5, -0.001, 0, 0.25, 1, 7, 99.9, 1000, 2**63 - 1, 1e30


def schema(rng, depth=2):
    def some(chance=0.35, **keywords):
        return {name: draw() for name, draw in keywords.items() if rng.random() < chance}

    def inner():
        return {"$ref": "#"} if rng.random() < 0.06 else schema(rng, depth - 1)

    def several():
        return [schema(rng, depth - 1) for _ in range(rng.randint(1, 3))]

    def names():
        return rng.sample(NAMES, rng.randint(1, 2))

    def condition():
        tagged = {"properties": {rng.choice(NAMES): {"const": rng.choice(VALUES)}}}
        return rng.choice([{"required": names()}, tagged, {"minProperties": 2}])

    kinds = ["string", "number", "integer", "listed", "free"]
    kind = rng.choice(kinds + ["object", "object", "array", "mix"] * 2 * (depth > 0))
    typed = {"type": rng.choice([kind, kind, [kind, "null"]])} if rng.random() < 0.85 else {}
    if kind == "listed":
        return rng.choice([{"enum": rng.sample(VALUES, 4)}, {"const": rng.choice(VALUES)}])
    if kind == "free":
        return rng.choice([{}, {"type": "boolean"}, {"type": "object"}])
    if kind == "string":
        return typed | some(
            pattern=lambda: rng.choice(PATTERNS),
            format=lambda: rng.choice([*FORMATS, "regex"]),
            minLength=lambda: rng.randint(0, 4),
            maxLength=lambda: rng.choice([3, 18, 40, 2000]),
        )
    if kind in ("number", "integer"):
        ends = "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"
        bounds = some(0.25, **dict.fromkeys(ends, lambda: rng.choice(BOUNDS)))
        return typed | bounds | some(0.2, multipleOf=lambda: rng.choice([0.01, 0.5, 3, 10]))
    if kind == "array":
        counts = dict.fromkeys(["minItems", "minContains"], lambda: rng.randint(0, 2))
        counts |= dict.fromkeys(["maxItems", "maxContains"], lambda: rng.choice([1, 3, 500]))
        rare = some(0.2, prefixItems=several, contains=inner, uniqueItems=lambda: True, **counts)
        return typed | some(0.8, items=inner) | rare
    if kind == "mix":
        chosen = rng.choice(["anyOf", "oneOf", "allOf"])
        return {chosen: several()} | some(0.2, **{"not": lambda: schema(rng, 0)})
    rare = some(
        0.13,
        additionalProperties=lambda: rng.choice([False, True, inner()]),
        patternProperties=lambda: {rng.choice(PATTERNS): inner() for _ in range(2)},
        propertyNames=lambda: {"maxLength": 2},
        dependentRequired=lambda: {rng.choice(NAMES): names()},
        dependentSchemas=lambda: {rng.choice(NAMES): condition()},
        oneOf=lambda: [condition(), condition()],
        anyOf=lambda: [condition(), condition()],
        minProperties=lambda: rng.randint(1, 2),
        maxProperties=lambda: rng.randint(1, 3),
        **dict.fromkeys(["not", "if", "then", "else"], condition),
    )
    properties = {name: inner() for name in rng.sample(NAMES, rng.randint(1, 3))}
    return typed | {"properties": properties} | some(0.6, required=names) | rare


def text(rng, compiled, most=200):
    """A random walk through its automaton and its guard. None if that reaches no end."""
    state, guarded, written = 0, compiled.guard and compiled.guard.start, b""
    for _ in range(3 * most):
        edges = compiled.dfa.edges[state]
        if compiled.dfa.accepting[state] and (not edges or rng.random() < 0.2):
            return written.decode() if compiled.accepts(written) else None
        closing = [edge for edge in edges if edge[0] == edge[1] and edge[0] in b'"]}']
        low, high, target = rng.choice(closing if closing and rng.random() < 0.3 else edges)
        byte = bytes([rng.randint(low, high)])
        if not compiled.guard or (after := compiled.guard.after(guarded, byte)):
            state, guarded, written = target, compiled.guard and after, written + byte
    return None
