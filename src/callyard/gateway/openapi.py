"""The OpenAPI document, made from the operations that are served."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec
from pydantic import TypeAdapter

from callyard.gateway.operations import Operation
from callyard.gateway.refusals import HEADERS, STATUS, Cause, Refused
from callyard.gateway.shapes import MAX_KEY
from callyard.results import Result

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_ALWAYS_POSSIBLE: tuple[Cause, ...] = (
    "unauthorized",
    "forbidden",
    "too_slow",
    "too_large",
    "wrong_host",
    "overloaded",
    "internal",
    "unavailable",
)
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "The same key, tool and caller is the same call, which runs once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY},
}


def document(operations: Sequence[Operation]) -> Json:
    schemas: Json = {}
    paths: dict[str, Json] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "callyard", "version": version("callyard")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, schemas: Json) -> Json:
    described = {
        "operationId": operation.handler.__name__,
        "summary": operation.handler.__doc__,
        "security": [{"token": [operation.right]}],
        "parameters": _parameters(operation),
        "responses": _responses(operation, schemas),
    }
    if operation.body:
        (body,), parts = msgspec.json.schema_components([operation.body], ref_template=_SCHEMAS + "{name}")
        schemas.update(parts)
        described["requestBody"] = {"required": True, "content": _as_json(body)}
    return described


def _parameters(operation: Operation) -> list[Json]:
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    if operation.query:
        (query,) = msgspec.json.schema_components([operation.query])[1].values()
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ]
    return [*parameters, _KEY] if operation.keyed else parameters


def _responses(operation: Operation, schemas: Json) -> Json:
    served = _as_json(_reply_schema(operation.reply, schemas))
    responses: Json = {"200": {"description": "OK", "content": served}}
    if operation.returns is Result:
        responses["200"]["description"] = "The final result: a success or an error"
        responses["202"] = {"description": "The call has not ended yet", "content": served}
    causes = {*_ALWAYS_POSSIBLE, *operation.refusals}
    if operation.query or operation.body:
        causes.add("bad_request")
    refused = _as_json(_reply_schema(TypeAdapter(Refused), schemas))
    for cause in sorted(causes, key=STATUS.__getitem__):
        responses[str(STATUS[cause])] = {
            "description": f"{HTTPStatus(STATUS[cause]).phrase}: `{cause}`",
            "headers": {name: {"schema": {"type": "string"}} for name in HEADERS.get(cause, ())},
            "content": refused,
        }
    return responses


def _reply_schema(reply: TypeAdapter[Any], schemas: Json) -> Json:
    found, shared = TypeAdapter.json_schemas([("reply", "serialization", reply)], ref_template=_SCHEMAS + "{model}")
    schemas.update(shared.get("$defs", {}))
    return found["reply", "serialization"]


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
