import json
import math
import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from callyard import Toolbox
from callyard.arguments import Checker
from callyard.jsontext import too_deep
from callyard.limits import JsonLimits
from callyard.refusals import not_found
from callyard.schemas import compile_schema
from tests.toolboxes.everyday import Place, probe

CASE_FILE = Path(__file__).parents[1] / "data" / "awkward-calls.jsonl"
CASES = [json.loads(line) for line in CASE_FILE.read_text().splitlines()]
tools = Toolbox()
tools.add(probe)


class Sum(BaseModel):
    op: Literal["sum"]
    of: "Sum | Product | int"


class Product(BaseModel):
    op: Literal["product"]
    of: "Sum | Product | int"


@tools.tool
def evaluate(tree: Annotated[Sum | Product, Field(discriminator="op")]) -> None: ...


@tools.tool
def log_in(pin: Annotated[SecretStr, Field(max_length=4)] | None = None, password: int = 0, n: int = 0): ...


def checker(name, **limits):
    return Checker(name, tools.tools[name].spec.parameters, JsonLimits(**limits))


def check_one(schema, value):
    whole = {"type": "object", "properties": {"value": schema}}
    return Checker("tool", whole, JsonLimits()).check({"value": value})


def parameters(validation):
    return [error.parameter for error in validation.errors]


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


PROBE = checker("probe")
INTEGER, NUMBER, STRING, BOOLEAN = ({"type": name} for name in ("integer", "number", "string", "boolean"))
INTEGERS = {"type": "array", "items": INTEGER}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_awkward_call_gets_its_expected_outcome(case):
    validation = PROBE.check(case["arguments"])
    if case["expect"] is None:
        assert (validation.valid, validation.arguments, validation.text) == (False, None, "")
        assert validation.failure().type == "validation"
        assert "parameter" not in case or case["parameter"] in parameters(validation)
    else:
        tool = tools.tools["probe"]
        received = json.loads(tool.dump(probe(**tool.bind(validation.arguments, validation.text))))
        assert {name: received[name] for name in case["expect"]} == case["expect"]


@pytest.mark.parametrize(
    ("schema", "sent", "expected"),
    [
        (INTEGER, " 30 ", 30),
        (INTEGER, 30.0, 30),
        (INTEGER, "30.0", 30),
        (INTEGER, "12345678901234567890123.0", 12345678901234567890123),
        (NUMBER, "12345678901234567890123", 12345678901234567890123),
        (NUMBER, "-2.5e1", -25.0),
        ({"type": ["integer", "null"]}, "7", 7),
        ({"anyOf": [INTEGER, {"type": "null"}]}, 7.0, 7),
        ({"anyOf": [INTEGER, NUMBER]}, 7.0, 7.0),
        ({"anyOf": [INTEGER, NUMBER]}, "7", 7),
        ({"anyOf": [INTEGER, STRING]}, "7", "7"),
        ({"allOf": [INTEGER, {"minimum": 1}]}, "7", 7),
        ({"enum": [1, 2]}, "2", 2),
        ({"const": "Yes"}, "YES", "Yes"),
        (BOOLEAN, "NO", False),
        (INTEGERS, "", []),
        (INTEGERS, "4", [4]),
        (INTEGERS, '[1.0, "2"]', [1, 2]),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, "A, b", ["a", "b"]),
        ({"type": "array", "prefixItems": [INTEGER, BOOLEAN]}, "1,1", [1, True]),
        ({"additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        ({"patternProperties": {"^n": INTEGER}}, {"n": "1", "s": "1"}, {"n": 1, "s": "1"}),
        ({"properties": {"a/b ~%é": INTEGER}}, {"a/b ~%é": "1"}, {"a/b ~%é": 1}),
        ({"items": {"properties": {"a": INTEGER}}}, [{"a": None}], [{}]),
    ],
)
def test_value_with_one_reading_is_converted(schema, sent, expected):
    validation = check_one(schema, sent)
    assert repr(validation.arguments) == repr({"value": expected})
    assert repr(json.loads(validation.text)) == repr(validation.arguments)


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        *[(INTEGER, text) for text in ("2.5", "1_000", "0x10", "", "1e9999", "9" * 5000)],
        *[(NUMBER, text) for text in ("NaN", "inf", "1e999", "1,5")],
        (BOOLEAN, 1),
        (STRING, True),
        ({"enum": ["1", "2"]}, 1),
        ({"enum": [1]}, True),
        ({"enum": ["ab", "AB"]}, "Ab"),
        ({"anyOf": [INTEGER, BOOLEAN]}, "1"),
        ({"type": "array"}, "[1, 2"),
        ({"type": "array"}, '{"a": 1}'),
        ({"type": "array"}, "[NaN]"),
        ({"type": "object"}, '{"a": 1, "a": 2}'),
        ({"type": "array", "items": INTEGERS}, "1,2"),
        ({"type": "array", "items": {"$ref": "#/properties/value"}}, "a"),
        ({"type": "integer", "maximum": 5}, "6"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_value_without_exactly_one_reading_is_refused(schema, sent):
    assert parameters(check_one(schema, sent)) == ["value"]


def test_schema_of_an_older_draft_guides_conversion():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "https://example.com/pair",
        "properties": {"pair": {"$ref": "#/definitions/pair"}},
        "definitions": {"pair": {"type": "array", "items": [INTEGER, BOOLEAN]}},
    }
    older = Checker("tool", schema, JsonLimits())
    assert older.check({"pair": "1, no"}).arguments == {"pair": [1, False]}
    assert parameters(older.check({"pair": "1, 2"})) == ["pair.1"]


def test_null_for_a_required_parameter_is_refused():
    assert parameters(PROBE.check({"where": {"lat": None, "lon": 1}})) == ["where.lat"]


@pytest.mark.parametrize("nothing", [None, "", " \n", b"", "null", '""', {}])
def test_no_arguments_are_an_empty_object(nothing):
    assert PROBE.check(nothing).text == "{}"


@pytest.mark.parametrize(
    "sent",
    [
        json.dumps(json.dumps(json.dumps({}))),
        '{"extra": {"a": 1, "a": 2}}',
        '{"city": "a", "city": "\\u003a"}',
        '{"extra": {"a": -Infinity}}',
        '{"ratio": 1e999}',
        '{"city": "\\ud800"}',
        '{"count": ' + "9" * 5000 + "}",
        b'{"city": "\xff"}',
        {"extra": {"a": [math.nan]}},
        {"where": Place(lat=math.inf, lon=0)},
        {"city": "\ud800"},
        {"\ud800": 1},
        {"count": 10**5000},
        {"extra": {"a": object()}},
        {"extra": {(1, 2): 1}},
        {"extra": {1: 1, "1": 2}},
        {"pages": iter(int, 1)},
        {1: 2},
        42,
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_not_one_strict_json_object_is_refused(sent):
    failure = PROBE.check(sent).failure()
    assert failure.details
    assert failure.limit is None
    assert json.loads(failure.model_dump_json())["type"] == "validation"


def test_python_values_are_sent_as_pydantic_writes_them():
    @dataclass
    class Point:
        x: float

    extra = {"day": date(2024, 5, 1), "id": UUID(int=1), 7: Point(1.5), "key": SecretStr("open")}
    sent = {"extra": extra, "ratio": Decimal("2.5"), "pages": (1, 2), "where": Place(lat=1, lon=2)}
    assert PROBE.check(sent).arguments == {
        "extra": {"day": "2024-05-01", "id": str(UUID(int=1)), "7": {"x": 1.5}, "key": "open"},
        "ratio": 2.5,
        "pages": [1, 2],
        "where": {"lat": 1, "lon": 2},
    }


def test_callers_dict_is_neither_changed_nor_shared():
    sent = {"count": "3", "pages": [1]}
    PROBE.check(sent).arguments["pages"].append(2)
    assert sent == {"count": "3", "pages": [1]}


def test_refusal_names_every_bad_parameter_with_what_came_and_what_was_wanted():
    validation = PROBE.check({"citty": "Oslo", "count": 2.5, "pages": "1,two", "where": '{"lat": 1}'})
    assert {error.parameter: error.message for error in validation.errors} == {
        "citty": 'There is no parameter "citty". Did you mean "city"?',
        "count": "Expected an integer, got 2.5.",
        "pages.1": 'Expected an integer, got "two".',
        "where.lon": "This parameter is required. Send a number.",
    }
    assert all(name in validation.failure().message for name in ["probe", *parameters(validation)])


def test_tag_of_a_union_selects_the_branch_that_is_explained():
    trees = checker("evaluate")
    assert parameters(trees.check({"tree": {"op": "sum", "of": {"op": "product"}}})) == ["tree.of.of"]
    assert '{op: "sum", of} or {op: "product", of}' in trees.check({"tree": {"op": "x"}}).failure().message


def test_recursive_union_is_converted_without_doubling_the_work_at_each_level():
    tree = "1"
    for _ in range(50):
        tree = {"op": "product", "of": tree}
    assert '"of":1}' in checker("evaluate").check({"tree": tree}).text


@pytest.mark.parametrize(
    "sent",
    [
        {"pin": "hunter2"},
        {"pin": ["hunter2"]},
        {"password": "hunter2"},
        {"pasword": "hunter2"},
        {"n": {"password": "hunter2"}},
        {"n": '{"password": "hunter2"}'},
        '{"password": "hunter2',
        '"hunter2"',
    ],
)
def test_refusal_never_repeats_a_secret(sent):
    validation = checker("log_in").check(sent)
    assert not validation.valid
    assert "hunter2" not in validation.failure().model_dump_json()


@pytest.mark.parametrize("as_text", [False, True])
def test_limits_are_exact_and_named(as_text):
    def limit(arguments):
        sent = json.dumps(arguments, separators=(",", ":"), ensure_ascii=False) if as_text else arguments
        validation = checker("probe", max_bytes=31, max_depth=4).check(sent)
        return None if validation.valid else validation.failure().limit.model_dump()

    assert limit({"city": "é" * 10}) is None
    assert limit({"city": "é" * 10 + "x"}) == {"name": "max_bytes", "value": 31}
    assert limit({"extra": {"a": nested(2)}}) is None
    assert limit({"extra": {"a": nested(3)}}) == {"name": "max_depth", "value": 4}
    assert limit({"extra": '{"a":[[[]]]}'}) == {"name": "max_depth", "value": 4}


def test_endless_nesting_hits_the_depth_limit():
    cycle = {}
    cycle["extra"] = cycle
    for sent in ["[" * 100_000, {"extra": nested(100_000)}, {"pages": "[" * 100_000}, cycle]:
        assert PROBE.check(sent).failure().limit.name == "max_depth"


def test_huge_input_gets_a_short_refusal_quickly():
    inputs = [{"city": "x" * 2**24}, {"pages": ["x"] * 500_000}, {"k" * 10**6: 1}, {"count": "x" * 10**6}]
    started = time.process_time()
    failures = [PROBE.check(sent).failure() for sent in inputs]
    assert time.process_time() - started < 3
    assert all(len(failure.message) < 2000 and 1 <= len(failure.details) <= 50 for failure in failures)


def test_unknown_tool_gets_the_nearest_names():
    known = ["shop.inventory.find", "lookup_order", "convert"]
    assert not_found("lookupOrder", known).message.endswith('Did you mean "lookup_order"?')
    assert not_found("find", known).message.endswith('Did you mean "shop.inventory.find"?')
    assert "convert, lookup_order" in not_found("zzz", known).message
    failure = not_found("\ud800" * 10**6, (f"tool{n}" for n in range(2000)))
    assert failure.type == "not_found"
    assert len(failure.model_dump_json()) < 1000


WORDS = st.sampled_from(["1", "2.0", " 3", "yes", "Celsius", "1,2", "[1]", '{"lat":1,"lon":"2"}', "", "["])
TEXTS = WORDS | st.text(st.sampled_from('a1:,"\\[]{} é'), max_size=8)
KEYS = st.sampled_from([*tools.tools["probe"].spec.parameters["properties"], "lat", "lon"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
SCHEMAS = st.recursive(
    st.sampled_from([INTEGER, NUMBER, STRING, BOOLEAN, {"type": "null"}, {"enum": ["celsius", 1]}, {}]),
    lambda inner: (
        st.builds(lambda items: {"type": "array", "items": items}, inner)
        | st.builds(lambda lat: {"type": "object", "properties": {"lat": lat}}, inner)
        | st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=2), max_size=1
        )
    ),
    max_leaves=4,
)
property_test = settings(max_examples=200, deadline=None, database=None)


@seed(1)
@property_test
@given(SCHEMAS, VALUES)
def test_fitting_value_is_never_changed(schema, value):
    either = schema if compile_schema(schema).is_valid(value) else {"anyOf": [schema, {"const": value}]}
    # A sibling that needs mending takes the value through conversion as well.
    whole = {"properties": {"value": either, "sibling": INTEGER}}
    validation = Checker("tool", whole, JsonLimits()).check({"value": value, "sibling": "1"})
    assert validation.arguments == {"value": value, "sibling": 1}


@seed(2)
@property_test
@given(SCHEMAS, WORDS | VALUES)
def test_conversion_is_idempotent(schema, value):
    first = check_one(schema, value)
    if first.valid:
        again = Checker("tool", {"properties": {"value": schema}}, JsonLimits()).check(first.text)
        assert again.text == first.text
    else:
        assert all(name.startswith("value") for name in parameters(first))
        assert first.errors


@seed(3)
@property_test
@given(
    st.text()
    | st.binary()
    | VALUES.map(json.dumps)
    | st.dictionaries(
        KEYS | st.integers() | st.none(),
        VALUES | st.floats() | st.binary() | st.decimals() | st.complex_numbers() | st.sets(st.dates()),
        max_size=3,
    )
)
def test_check_never_raises(sent):
    validation = PROBE.check(sent)
    if validation.valid:
        assert json.loads(validation.text) == validation.arguments
    else:
        assert json.loads(validation.failure().model_dump_json())["details"]


@seed(4)
@property_test
@given(VALUES, st.integers(0, 3))
def test_too_deep_counts_brackets_only_outside_strings(value, max_depth):
    def depth(value):
        if not isinstance(value, dict | list):
            return 0
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)

    assert too_deep(json.dumps(value), max_depth) == (depth(value) > max_depth)


@seed(5)
@property_test
@given(
    VALUES | st.floats() | st.text(st.characters(codec=None)) | st.integers(-(10**40), 10**40),
    st.sampled_from(["x", 1]),
)
def test_long_arguments_are_read_as_short_ones_are(value, key):
    anything = Checker("tool", {"type": "object"}, JsonLimits())
    short, long = (anything.check({key: value, "padding": " " * size}) for size in (0, 5000))

    assert (long.valid, long.errors) == (short.valid, short.errors)
    if long.valid:
        expected = repr(short.arguments | {"padding": " " * 5000})
        assert repr(long.arguments) == repr(anything.recheck(long.text.encode()).arguments) == expected
