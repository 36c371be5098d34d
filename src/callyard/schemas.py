"""A JSON Schema as a graph of nodes, so that a value and its schema can be walked side by side.

The graph only guides conversion, wording and redaction. Whether a value fits is for jsonschema-rs to say.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs

_URI = "https://callyard.invalid/parameters"
_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
ANY_TYPE = frozenset(_TYPE_NAMES.values())


def type_of(value: Any) -> str:
    return _TYPE_NAMES[type(value)]


def compile_schema(schema: dict[str, Any], **options: Any) -> jsonschema_rs.Validator:
    """A validator that fetches nothing, and whose messages leave out the value."""
    return jsonschema_rs.validator_for(schema, offline=True, mask="The value", **options)


class Document:
    """One whole schema. Each place in it has one node, so a recursive schema gives a finite graph."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._nodes: dict[tuple[str, ...], Node] = {}
        self.root = self.node(())

    def node(self, place: tuple[str, ...]) -> "Node":
        if place not in self._nodes:
            schema: Any = self._schema
            for step in place:
                schema = schema[int(step) if isinstance(schema, list) else step]
            self._nodes[place] = Node(self, place, schema)
        return self._nodes[place]

    def resolve(self, reference: str) -> "Node | None":
        """The target of a JSON Pointer. Anchors are left to the validator."""
        if reference != "#" and not reference.startswith("#/"):
            return None
        steps = unquote(reference).split("/")[1:]
        try:
            return self.node(tuple(step.replace("~1", "/").replace("~0", "~") for step in steps))
        except (LookupError, TypeError, ValueError):
            return None

    def validator(self, place: tuple[str, ...]) -> jsonschema_rs.Validator:
        pointer = "".join("/" + quote(step.replace("~", "~0").replace("/", "~1")) for step in place)
        return compile_schema({"$ref": f"{_URI}#{pointer}"}, registry=self._registry)

    @cached_property
    def _registry(self) -> jsonschema_rs.Registry:
        return jsonschema_rs.Registry([(_URI, self._schema)], retriever=_fetch_nothing)


def _fetch_nothing(uri: str) -> Any:
    raise LookupError(f"{uri} is outside the schema")


class Node:
    """The schema at one place in a document."""

    def __init__(self, document: Document, place: tuple[str, ...], schema: Any) -> None:
        self._document = document
        self._place = place
        self.forbidden = schema is False
        self.keywords: dict[str, Any] = schema if isinstance(schema, dict) else {}
        self.properties: dict[str, Any] = self.keywords.get("properties", {})

    @cached_property
    def validator(self) -> jsonschema_rs.Validator:
        return self._document.validator(self._place)

    def fits(self, value: Any) -> bool:
        return self.validator.is_valid(value)

    @cached_property
    def parts(self) -> list["Node"]:
        """This node and those that apply with it, through `$ref` and `allOf`."""
        parts = [self]
        for part in parts:
            linked = [self._document.resolve(part.keywords.get("$ref", "")), *part._each("allOf")]
            parts.extend(node for node in linked if node and node not in parts)
        return parts

    @cached_property
    def unions(self) -> list[list["Node"]]:
        """The branches of each `anyOf` and `oneOf` that applies."""
        return [branches for part in self.parts for key in ("anyOf", "oneOf") if (branches := part._each(key))]

    @cached_property
    def possible(self) -> list["Node"]:
        """Every node that may apply to a value here, whichever branches it takes."""
        nodes = list(self.parts)
        for node in nodes:
            branches = [part for union in node.unions for branch in union for part in branch.parts]
            nodes.extend(part for part in [*branches, *node._conditional()] if part not in nodes)
        return nodes

    @cached_property
    def members(self) -> list[Any] | None:
        """The values that `enum` or `const` allows, if there is one."""
        for part in self.parts:
            if "enum" in part.keywords:
                return list(part.keywords["enum"])
            if "const" in part.keywords:
                return [part.keywords["const"]]
        return None

    @cached_property
    def declared_types(self) -> frozenset[str]:
        """The types that `type` allows. Where "number" is among them, so is "integer"."""
        allowed = ANY_TYPE
        for part in self.parts:
            named = part.keywords.get("type", ANY_TYPE)
            names = {named} if isinstance(named, str) else set(named)
            allowed &= names | {"integer"} if "number" in names else names
        return allowed

    @cached_property
    def types(self) -> frozenset[str]:
        """The types that a value may have, going by `type`, `enum` and the branches of unions."""
        allowed = self.declared_types
        if self.members is not None:
            allowed &= {type_of(member) for member in self.members}
        for union in self.unions:
            allowed &= {name for branch in union for name in branch.declared_types}
        return allowed

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.keywords.get("required", ())))

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.properties))

    @cached_property
    def secret(self) -> bool:
        """Whether this is how pydantic describes a `SecretStr`."""
        keywords = [node.keywords for node in self.possible]
        return any(each.get("format") == "password" or each.get("writeOnly") is True for each in keywords)

    def children(self, step: str | int) -> list["Node"]:
        """The nodes that apply to one property or item."""
        if isinstance(step, int):
            return [node for part in self.parts if (node := part._item(step))]
        return [node for part in self.parts for node in part._property(step)]

    def resembles(self, value: Any) -> bool:
        """Whether a value was meant for this branch of a union: it has its type and its fixed tags."""
        if type_of(value) not in self.types:
            return False
        given = [name for name in self.names if name in value] if isinstance(value, dict) else []
        tags = [(node, value[name]) for name in given for node in self.children(name)]
        return all(node.fits(tag) for node, tag in tags if node.members and len(node.members) == 1)

    def _at(self, *steps: str) -> "Node":
        return self._document.node(self._place + steps)

    def _each(self, keyword: str) -> list["Node"]:
        return [self._at(keyword, str(index)) for index in range(len(self.keywords.get(keyword, ())))]

    def _conditional(self) -> list["Node"]:
        return [part for key in ("then", "else") if key in self.keywords for part in self._at(key).parts]

    def _item(self, index: int) -> "Node | None":
        older_draft = isinstance(self.keywords.get("items"), list)
        first, rest = ("items", "additionalItems") if older_draft else ("prefixItems", "items")
        if index < len(self.keywords.get(first, ())):
            return self._at(first, str(index))
        return self._at(rest) if rest in self.keywords else None

    def _property(self, name: str) -> Iterator["Node"]:
        matched = [node for pattern, node in self._patterns if pattern.is_valid(name)]
        yield from matched
        if name in self.properties:
            yield self._at("properties", name)
        elif not matched and "additionalProperties" in self.keywords:
            yield self._at("additionalProperties")

    @cached_property
    def _patterns(self) -> list[tuple[jsonschema_rs.Validator, "Node"]]:
        patterns = self.keywords.get("patternProperties", ())
        return [(compile_schema({"pattern": each}), self._at("patternProperties", each)) for each in patterns]
