"""Seeded random JSON Schemas, and an independent judge of the answers to them.

Names, values and patterns come from small pools, so that the branches of a schema overlap and contradict each
other. Some schemas therefore allow nothing, and a few are refused.
"""

import json
import math
import random

import jsonschema

NAMES = ["a", "b", "c", "ab", "é", 'a"', "a/"]
VALUES = [None, True, False, 0, 1, -1, 2.5, 10, "", "a", "ab", "1", "null", "é\n", [], [1], {}, {"a": 1}]
BOUNDS = [0, 1, -1, 10, 11, 100, -100, 0.1, -0.5, 1.5, 1e-7, 1e21, 2**53 + 1, 2**63 - 1]
# Python reads `$`, `.` and `\d` a little otherwise than JSON Schema does, and divides in doubles.
PATTERNS = ["a", "^a", "^b", "^[ab]+c", "[0-9]{2}", "^[^a]", "a|c", "é", '"', "^(ab)*(?![\\s\\S])"]
STEPS = [2, 3, 7, 10, 0.5, 0.25]
FORMATS = ["date", "ipv4", "ipv6", "uuid"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
FORMAT_CHECKER = jsonschema.FormatChecker(FORMATS)


class Generator:
    def __init__(self, seed):
        self.random = seed if isinstance(seed, random.Random) else random.Random(seed)

    def some(self, **makers):
        """Each maker is a chance and a function."""
        return {key: make() for key, (chance, make) in makers.items() if self.random.random() < chance}

    def pick(self, pool):
        return lambda: self.random.choice(pool)

    def several(self, pool, most):
        return lambda: self.random.sample(pool, self.random.randint(1, most))

    def inner(self, depth):
        """The schema of an item or a member, which may be the whole again."""
        return {"$ref": "#"} if self.random.random() < 0.04 else self.schema(depth - 1)

    def number(self, _depth):
        bound = (0.25, self.pick(BOUNDS))
        return self.some(
            minimum=bound,
            maximum=bound,
            exclusiveMinimum=(0.15, bound[1]),
            exclusiveMaximum=(0.15, bound[1]),
            multipleOf=(0.2, self.pick(STEPS)),
        )

    integer = number

    def string(self, _depth):
        if self.random.random() < 0.08:
            return {"format": self.random.choice(FORMATS)}
        return self.some(
            minLength=(0.3, self.pick([1, 2, 3])),
            maxLength=(0.4, self.pick([0, 1, 2, 5, 20])),
            pattern=(0.35, self.pick(PATTERNS)),
        )

    def array(self, depth):
        if self.random.random() < 0.1:
            return {"items": {"enum": self.several(VALUES[:14], 4)()}, "uniqueItems": True}
        return self.some(
            prefixItems=(0.25, lambda: [self.inner(depth) for _ in range(self.random.randint(1, 2))]),
            items=(0.7, lambda: self.inner(depth)),
            minItems=(0.3, self.pick([1, 2])),
            maxItems=(0.4, self.pick([0, 1, 2, 3])),
            contains=(0.15, lambda: self.inner(depth)),
            minContains=(0.2, self.pick([1, 2])),
            maxContains=(0.2, self.pick([2, 3])),
        )

    def object(self, depth):
        def members(pool, most):
            return lambda: {key: self.inner(depth) for key in self.several(pool, most)()}

        return self.some(
            properties=(0.8, members(NAMES, 3)),
            required=(0.5, self.several(NAMES[:4], 2)),
            additionalProperties=(0.5, lambda: self.random.random() < 0.5 and self.inner(depth)),
            patternProperties=(0.2, members(PATTERNS, 2)),
            propertyNames=(0.08, lambda: self.string(0)),
            minProperties=(0.12, self.pick([1, 1, 2])),
            maxProperties=(0.12, self.pick([1, 2, 3])),
            dependentRequired=(0.08, lambda: {self.random.choice(NAMES): self.several(NAMES, 2)()}),
        )

    def schema(self, depth, kind=None):
        """Branches are mostly of their parent's `kind`, or they would seldom meet."""
        draw = self.random.random()
        if draw < 0.03:
            return self.random.random() < 0.7
        if draw < 0.15:
            return (
                {"enum": self.several(VALUES, 5)()} if draw < 0.11 else {"const": self.random.choice(VALUES)}
            )
        if not kind or self.random.random() < 0.15:
            kind = self.random.choice(TYPES[:5] if depth <= 0 else [*TYPES[2:], "object", "object"])
        schema = getattr(self, kind)(depth) if kind in TYPES[2:] else {}
        if self.random.random() < 0.85:
            schema["type"] = (
                kind if self.random.random() < 0.85 else sorted({kind, self.random.choice(TYPES)})
            )
        if depth <= 0:
            return schema

        def branch():
            return self.schema(depth - 1, kind)

        def branches():
            return [branch() for _ in range(self.random.randint(2, 3))]

        schema |= self.some(allOf=(0.1, branches), anyOf=(0.15, branches), oneOf=(0.2, branches))
        schema |= self.some(**{"not": (0.15, branch)})
        if self.random.random() < 0.1:
            schema |= {"if": branch(), **self.some(**{"then": (0.8, branch), "else": (0.6, branch)})}
        if kind == "object" and self.random.random() < 0.06:
            schema["dependentSchemas"] = {self.random.choice(NAMES): branch()}
        return schema


def random_schema(seed, depth=2, kind=None):
    """A schema of draft 2020-12, from a number or a Random. With a `kind`, it is mostly of that type."""
    return Generator(seed).schema(depth, kind)


def _finite(numeral):
    assert math.isfinite(float(numeral)), f"{numeral} is no finite number"
    return float(numeral)


def read_answer(text):
    """Python's reading, without its words for numbers that JSON lacks."""
    return json.loads(text, parse_float=_finite, parse_constant=_finite)


def is_valid(schema, value):
    return jsonschema.Draft202012Validator(schema, format_checker=FORMAT_CHECKER).is_valid(value)
