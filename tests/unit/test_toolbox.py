import asyncio
import functools
import gc
import json
import math
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, Strict

from callyard import Image, Sandbox, SetupError, Toolbox
from callyard.options import Options
from callyard.refusals import ArgumentsRefused, ResultRefused
from callyard.specs import ToolOptions

PICTURE = Image(b"\x89PNG", "image/png")


class Price(BaseModel):
    amount: float
    note: Any = None


@dataclass
class Point:
    x: float


class Opaque:
    pass


def nothing() -> None: ...


def tool_of(function, **options):
    tools = Toolbox()
    tools.add(function, **{"name": "tool", **options})
    [tool] = tools.tools.values()
    return tool


def bind(tool, **arguments):
    return tool.bind(arguments, json.dumps(arguments))


def dump(annotation, value):
    def function(): ...

    if annotation is not ...:
        function.__annotations__["return"] = annotation
    return json.loads(tool_of(function).dump(value))


def test_decorated_function_stays_an_ordinary_function():
    tools = Toolbox(namespace="shop")
    assert tools.tool(nothing) is nothing
    assert tools.tool(name="other", description="Other.")(nothing) is nothing
    assert list(tools.tools) == ["shop.nothing", "shop.other"]
    assert tools.tools["shop.other"].spec.description == "Other."


def test_spec_comes_from_the_signature_and_the_docstring():
    async def search(
        title: str,
        limit: Annotated[int, Field(gt=0, description="At most.")] = 10,
        since: "date | None" = Field(None, description="From this day."),  # noqa: B008
    ) -> list[str]:
        """Find books.

        The newest come first.

        Args:
            title: Words of the title.
            limit: The annotation wins.
        """

    spec = tool_of(search).spec
    assert (spec.description, spec.is_async) == ("Find books.\n\nThe newest come first.", True)
    assert spec.returns == {"type": "array", "items": {"type": "string"}}
    assert spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["title"],
        "properties": {
            "title": {"type": "string", "description": "Words of the title."},
            "limit": {"type": "integer", "exclusiveMinimum": 0, "default": 10, "description": "At most."},
            "since": {
                "anyOf": [{"type": "string", "format": "date"}, {"type": "null"}],
                "default": None,
                "description": "From this day.",
            },
        },
    }


def test_docstring_in_no_known_style_is_the_description():
    def function():
        """Split a name at

        :    :
        """

    assert tool_of(function).spec.description == "Split a name at\n\n:    :"


def test_parameter_may_have_a_name_that_pydantic_models_reserve():
    def odd(json: int, schema: int, model_x: int, _x: int, model_config: int, copy=5): ...

    arguments = {"json": 1, "schema": 2, "model_x": 3, "_x": 4, "model_config": 5}
    assert tool_of(odd).spec.parameters["required"] == list(arguments)
    assert bind(tool_of(odd), **arguments) == {**arguments, "copy": 5}


def test_defaults_that_are_secret_or_not_json_apply_but_are_not_published():
    sentinel = Opaque()

    def function(most: float = math.inf, mark: Any = sentinel, api_key: str = "sk-default"): ...

    tool = tool_of(function)
    assert "default" not in json.dumps(tool.spec.parameters)
    assert bind(tool) == {"most": math.inf, "mark": sentinel, "api_key": "sk-default"}


def test_bind_builds_python_objects_and_fresh_defaults():
    def function(
        day: Annotated[date, Strict()],
        price: Price,
        source: Annotated[str, Field(alias="from")],
        seen: list[int] = [],  # noqa: B006
    ): ...

    tool, arguments = tool_of(function), {"day": "2024-05-01", "price": {"amount": 2}, "from": "here"}
    bind(tool, **arguments)["seen"].append(1)
    expected = {"day": date(2024, 5, 1), "price": Price(amount=2), "source": "here", "seen": []}
    assert bind(tool, **arguments) == expected


def test_kwargs_take_other_parameters_of_their_type():
    def function(a: int, **days: date): ...

    tool = tool_of(function)
    assert tool.spec.parameters["additionalProperties"] == {"type": "string", "format": "date"}
    assert bind(tool, a=1, b="2024-05-01") == {"a": 1, "b": date(2024, 5, 1)}


def test_model_cannot_replace_what_a_partial_has_fixed():
    def query(text: str, database: Opaque):
        """Run a query."""

    spec = tool_of(functools.partial(query, database=Opaque())).spec
    assert (list(spec.parameters["properties"]), spec.description) == (["text"], "Run a query.")


def test_methods_and_callable_objects_are_tools():
    class Greeter:
        async def __call__(self, price: "Price") -> str: ...

    for function in (Greeter(), Greeter().__call__):
        spec = tool_of(function).spec
        assert (spec.parameters["required"], spec.is_async) == (["price"], True)


def test_schema_tool_gets_its_arguments_as_they_are():
    schema = {"type": "object", "properties": {"from": {"type": "string"}}}
    tool = tool_of(lambda **arguments: arguments, name="uber.ride", schema=schema)
    assert tool.spec.parameters == schema
    assert bind(tool, **{"from": "a", "more": 1}) == {"from": "a", "more": 1}


def refuse(value):
    raise ValueError(f"{value.get_secret_value() if isinstance(value, SecretStr) else value} is taken")


def test_tools_own_validator_refuses_with_the_parameters_path():
    def function(names: list[Annotated[str, AfterValidator(refuse)]] | int): ...

    with pytest.raises(ArgumentsRefused) as refused:
        bind(tool_of(function), names=["ann"])
    assert refused.value.failure.type == "validation"
    assert refused.value.failure.details[0].model_dump() == {
        "parameter": "names.0",
        "message": "ann is taken.",
    }


@pytest.mark.parametrize("secret", ["hunter2-hunter2", "4711"])
def test_validators_message_never_repeats_a_secret(secret):
    def function(pin: Annotated[SecretStr, AfterValidator(refuse)]): ...

    with pytest.raises(ArgumentsRefused) as refused:
        bind(tool_of(function), pin=secret)
    assert secret not in refused.value.failure.model_dump_json()


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (None, None, None),
        (float, 10**30 + 1, 10**30 + 1),
        (Price, {"amount": 1.5}, {"amount": 1.5, "note": None}),
        (list[Point], [Point(1.5)], [{"x": 1.5}]),
        (..., {"day": date(2024, 5, 1), 1: (2, {3})}, {"day": "2024-05-01", "1": [2, [3]]}),
        (..., SecretStr("hunter2"), "**********"),
        (str, "NaN", "NaN"),
        (str, "a\ud800", "a\ufffd"),
        (..., {"\udc00": ["\ud800"]}, {"\ufffd": ["\ufffd"]}),
        (Price, Price(amount=1, note="\ud800"), {"amount": 1, "note": "\ufffd"}),
        (Image, PICTURE, PICTURE.as_json()),
        (..., PICTURE, PICTURE.as_json()),
        (list[Image | str], ["a", PICTURE], ["a", PICTURE.as_json()]),
        (..., ["a", PICTURE], ["a", PICTURE.as_json()]),
    ],
    ids=ascii,
)
def test_result_is_written_as_json(annotation, value, expected):
    assert dump(annotation, value) == expected


def test_image_annotation_has_a_schema():
    def draw() -> list[Image]: ...

    assert tool_of(draw).spec.returns["items"]["type"] == "object"


def cycle():
    value = []
    value.append(value)
    return value


def mutated():
    price = Price(amount=1)
    price.amount = "much"
    return price


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, "5"),
        (int, True),
        (int, 5.0),
        (str, 5),
        (str, None),
        (None, 0),
        (list[int], [1, "2"]),
        (Price, {"amount": "1"}),
        (Price, mutated()),
        (float, math.nan),
        (..., [{"a": math.inf}]),
        (..., Price(amount=math.nan)),
        (Price, Price(amount=1, note=[math.nan])),
        (..., Point(math.nan)),
        (..., [Opaque()]),
        (..., b"\xff"),
        (..., [10**5000]),
        (..., cycle()),
        (..., iter(int, 1)),
        (..., {"rows": (n for n in range(3))}),
        (list[int], (n for n in range(3))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_wrong_result_is_refused_and_not_coerced(annotation, value):
    with pytest.raises(ResultRefused) as refused:
        dump(annotation, value)
    assert refused.value.failure.type == "result_validation"
    assert refused.value.failure.details


@pytest.mark.parametrize("depth", [300, 100_000])
def test_result_too_deep_to_write_hits_the_depth_limit(depth):
    value = []
    for _ in range(depth):
        value = [value]
    with pytest.raises(ResultRefused) as refused:
        dump(..., value)
    assert (refused.value.failure.type, refused.value.failure.limit.name) == ("resource_limit", "max_depth")


@pytest.mark.parametrize(
    ("defaults", "own", "expected"),
    [
        ({}, {}, {"soft_time_limit": 30, "time_limit": 35, "max_retries": 3, "at_most_once": False}),
        ({}, {"soft_time_limit": 60}, {"soft_time_limit": 60, "time_limit": 65}),
        ({}, {"time_limit": 60}, {"soft_time_limit": None, "time_limit": 60}),
        ({}, {"soft_time_limit": None}, {"soft_time_limit": None, "time_limit": 35}),
        ({"time_limit": 60}, {"soft_time_limit": 5}, {"soft_time_limit": 5, "time_limit": 60}),
        ({"time_limit": 60}, {"soft_time_limit": 90}, {"soft_time_limit": 90, "time_limit": 95}),
        ({"soft_time_limit": 20}, {"time_limit": 2}, {"soft_time_limit": None, "time_limit": 2}),
        ({}, {"approval": True}, {"at_most_once": True, "max_retries": 0}),
        ({}, {"approval": True, "at_most_once": False}, {"at_most_once": False, "max_retries": 3}),
        ({"max_retries": 9}, {"at_most_once": True}, {"max_retries": 0}),
        ({"queue": "slow", "max_retries": 9}, {"max_retries": 1}, {"queue": "slow", "max_retries": 1}),
    ],
)
def test_options_are_resolved(defaults, own, expected):
    tools = Toolbox(**defaults)
    tools.add(nothing, **own)
    assert tools.tools["nothing"].spec.options.model_dump(include=set(expected)) == expected


def test_every_option_of_the_catalog_can_be_written():
    assert set(Options.__annotations__) == {*ToolOptions.model_fields, "autoretry_for"}


def test_included_toolbox_keeps_what_is_its_own():
    inner = Toolbox(namespace="shop", env=["SHOP_KEY"], autoretry_for=(KeyError,))
    inner.add(nothing)
    outer = Toolbox(namespace="app", sandbox=Sandbox(subprocess=True))
    outer.include(inner)
    outer.include(inner)
    tool = outer.tools["shop.nothing"]
    assert (tool.toolbox.env, tool.autoretry_for) == (("SHOP_KEY",), (KeyError,))
    assert tool.spec.options.sandbox == Sandbox()


@pytest.mark.parametrize("kind", ["async", "plain", "async manager", "plain manager"])
def test_lifespan_gives_its_state_and_is_closed(kind):
    events = []

    def plain():
        yield "state"
        events.append("closed")

    async def awaited():
        yield "state"
        events.append("closed")

    async def use():
        async with tools.open_lifespan() as state:
            events.append(state)

    tools = Toolbox()
    asyncio.run(use())
    function, manager = (awaited, asynccontextmanager) if "async" in kind else (plain, contextmanager)
    tools.lifespan(manager(function) if "manager" in kind else function)
    asyncio.run(use())
    assert events == [None, "state", "closed"]


def takes_opaque(value: Opaque): ...
def returns_opaque() -> Opaque: ...
def names_nothing(value: "Missing"): ...  # noqa: F821
async def returns_state(): ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda tools: [tools.add(nothing), tools.add(nothing)], 'Two tools are named "nothing"'),
        (lambda tools: tools.add(lambda: 1), "Give name="),
        (lambda tools: tools.add(nothing, name="two words"), "Give name="),
        (lambda tools: tools.tool("name"), "write name="),
        (lambda tools: tools.add(Opaque), "is a class"),
        (lambda tools: tool_of(lambda *values: 1), "Take a list parameter"),
        (lambda tools: tool_of(lambda value, /: 1), "only by position"),
        (lambda tools: tool_of(takes_opaque).spec, "Opaque.*pydantic model"),
        (lambda tools: tool_of(returns_opaque).spec, "Opaque.*pydantic model"),
        (lambda tools: tool_of(names_nothing).spec, "Missing.*top level"),
        (lambda tools: tools.add(nothing, schema={"type": "array"}), '"type": "object"'),
        (
            lambda tools: tools.add(nothing, schema={"properties": {"a": {"type": "str"}}}),
            "properties.a.type",
        ),
        (lambda tools: tools.add(nothing, schema={"$ref": "http://127.0.0.1:1/a.json"}), "never fetched"),
        (lambda tools: tools.add(nothing, max_retry=1), 'Did you mean "max_retries"'),
        (lambda tools: tools.add(nothing, soft_time_limit=5, time_limit=5), "must exceed"),
        (lambda tools: tools.add(nothing, time_limit=math.inf), "finite"),
        (lambda tools: tools.add(nothing, rate_limit="often"), "100/s"),
        (lambda tools: tools.add(nothing, autoretry_for=KeyError), "tuple of exception classes"),
        (lambda tools: tools.include(nothing), "use add"),
        (lambda tools: tools.lifespan(returns_state), "must yield"),
        (lambda tools: [tools.lifespan(nothing), tools.lifespan(nothing)], "already has a lifespan"),
        (lambda tools: Toolbox(timeout=1), 'no option "timeout"'),
        (lambda tools: Toolbox(env="RATES_KEY"), "list of names"),
        (lambda tools: Toolbox(env=["RATES_KEY=hunter2"]), r'"RATES_KEY=\.\.\." cannot be in env'),
    ],
)
def test_mistake_says_what_to_do(mistake, advice):
    with pytest.raises(SetupError, match=advice):
        mistake(Toolbox())


def test_two_thousand_tools_are_defined_quickly(request):
    def function(price: Price, count: int = 1) -> Price: ...

    gc.disable()  # a full collection would charge this test for all that earlier ones have imported
    request.addfinalizer(gc.enable)
    tools, started = Toolbox(), time.process_time()
    for number in range(2000):
        tools.add(function, name=f"tool{number}")
    assert time.process_time() - started < 0.5
