"""Says, for each parameter that does not fit its schema, what came and what was wanted."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from callyard.conversion import starts_like_json
from callyard.jsontext import encode
from callyard.redact import is_secret_name
from callyard.refusals import MAX_DETAILS, Path, detail, listing, shorten, suggestion
from callyard.results import Detail
from callyard.schemas import ANY_TYPE, Node, type_of

NOUNS = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}


def misfits(root: Node, arguments: dict[str, Any]) -> list[Detail]:
    """The first details of arguments that do not fit. The walk stops there, however many more there are."""
    return list(islice(_explain(root, arguments, (), secret=False), MAX_DETAILS))


def _explain(node: Node, value: Any, path: Path, secret: bool) -> Iterator[Detail]:
    if node.fits(value):
        return
    secret = secret or node.secret
    explained = False
    for found in _explain_structure(node, value, path, secret):
        explained = True
        yield found
    if not explained:
        for error in node.validator.iter_errors(value):
            got = "" if error.instance_path or isinstance(value, dict) else f" Got {_shown(value, secret)}."
            yield detail((*path, *error.instance_path), f"{shorten(error.message, 300)}.{got}")


def _explain_structure(node: Node, value: Any, path: Path, secret: bool) -> Iterator[Detail]:
    whole = isinstance(value, float) and value.is_integer()
    right_type = type_of(value) in node.types or (whole and "integer" in node.types)
    if node.forbidden:
        yield detail(path, "No value is allowed here.")
    elif not right_type or (node.members is not None and value not in node.members):
        yield _mismatch(node, value, path, secret)
    else:
        if isinstance(value, dict):
            yield from _explain_object(node, value, path, secret)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                for child in node.children(index):
                    yield from _explain(child, item, (*path, index), secret)
        for branches in node.unions:
            if not any(branch.fits(value) for branch in branches):
                yield from _explain_union(node, branches, value, path, secret)


def _explain_object(node: Node, value: dict[str, Any], path: Path, secret: bool) -> Iterator[Detail]:
    for name in node.required:
        if name not in value:
            wanted = "".join(f" Send {_wanted(child)}." for child in node.children(name)[:1])
            yield detail((*path, name), f"This parameter is required.{wanted}")
    for name, item in value.items():
        for child in node.children(name):
            if child.forbidden:
                yield detail((*path, name), _unknown(name, [each for each in node.names if each != name]))
            else:
                yield from _explain(child, item, (*path, name), secret or is_secret_name(name))


def _explain_union(node: Node, branches: list[Node], value: Any, path: Path, secret: bool) -> Iterator[Detail]:
    meant = [branch for branch in branches if branch.resembles(value)]
    if len(meant) == 1:
        yield from _explain(meant[0], value, path, secret)
    elif isinstance(value, dict):
        forms = " or ".join(_form(branch) for branch in branches)
        yield detail(path, f"The object fits none of the allowed forms: {forms}.")
    else:
        yield _mismatch(node, value, path, secret)


def _unknown(name: str, known: list[str]) -> str:
    others = f" The parameters are: {listing(known)}." if known else " Leave it out."
    return f'There is no parameter "{shorten(name, 64)}".{suggestion(name, known) or others}'


def _mismatch(node: Node, value: Any, path: Path, secret: bool) -> Detail:
    return detail(path, f"Expected {_wanted(node)}, got {_shown(value, secret)}.")


def _wanted(node: Node) -> str:
    if node.members is not None:
        members = listing([encode(member).decode() for member in node.members], most=20)
        return shorten(members if len(node.members) == 1 else f"one of {members}", 300)
    if node.unions and node.declared_types == ANY_TYPE:
        return shorten(" or ".join(dict.fromkeys(_wanted(branch) for branch in node.unions[0])), 300)
    types = node.types - {"integer"} if "number" in node.types else node.types
    return "a value" if node.types == ANY_TYPE else " or ".join(NOUNS[name] for name in NOUNS if name in types)


def _form(branch: Node) -> str:
    """A branch by its required names and fixed tags, such as {kind: "cat", lives}."""
    names = []
    for name in branch.required:
        tags = [child for child in branch.children(name) if child.members and len(child.members) == 1]
        names.append(f"{name}: {_wanted(tags[0])}" if tags else name)
    return f"{{{listing(names)}}}" if names else _wanted(branch)


def _shown(value: Any, secret: bool) -> str:
    """A value as a message may quote it. Arrays, objects and their JSON may have a secret anywhere inside."""
    if secret or isinstance(value, dict | list):
        return NOUNS[type_of(value)]
    if isinstance(value, str) and starts_like_json(value):
        return "text that starts like JSON but is not valid JSON of that kind"
    return shorten(encode(value[:80] if isinstance(value, str) else value).decode(), 60)
