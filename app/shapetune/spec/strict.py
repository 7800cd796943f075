"""Models for what others send, which refuse a million mistakes as quickly as one.

Pydantic notes every mistake that it finds, at some 2 kB each by the time that they are reported.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, GetPydanticSchema, model_validator
from pydantic_core import CoreSchema

from shapetune.spec.errors import MOST_REPORTED


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = [part for name, part in schema.items() if name != "default"]
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from _parts(part)


class FailFastModel(BaseModel):
    """Each of its lists and maps, at any depth, is given up at its first bad item."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        for part in _parts(handler.resolve_ref_schema(schema)):
            if part.get("type") in ("list", "dict"):
                part["fail_fast"] = True
        return schema


class StrictModel(FailFastModel):
    """It also refuses unknown fields, and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keep_few_unknown_fields(cls, data: Any) -> Any:
        known = cls.__pydantic_fields__
        if not isinstance(data, dict) or len(data) <= len(known):
            return data
        unknown = islice((name for name in data if name not in known), MOST_REPORTED)
        return {name: data[name] for name in (*known, *unknown) if name in data}


def expecting(what: str) -> GetPydanticSchema:
    """For a union: one error that says what would do, in place of one for each alternative."""
    error: Any = {"custom_error_type": "wrong_type", "custom_error_message": f"expected {what}"}
    return GetPydanticSchema(lambda source, handler: handler(source) | error)
