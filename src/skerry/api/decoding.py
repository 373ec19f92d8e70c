"""Reads what a caller sent into typed fields, and names the field at fault."""

import asyncio
import re
from typing import TypeVar

import msgspec

from skerry.errors import RequestError

T = TypeVar("T")

_SMALL_BODY_BYTES = 64 * 1024  # decoded in less time than a thread takes to wake
_PLACE = re.compile(r" - at (?:`key` in )?`\$\.?([^`]*)`$")
_MISSING = re.compile(r"Object missing required field `(\w+)`")


async def decode_body(body: bytes, fields: type[T]) -> T:
    if len(body) <= _SMALL_BODY_BYTES:
        return _decode(body, fields)
    return await asyncio.to_thread(_decode, body, fields)


def convert(value: object, fields: type[T]) -> T:
    """The same checks, for Python objects."""
    try:
        return msgspec.convert(value, fields)
    except msgspec.ValidationError as error:
        raise _naming_the_field(error) from None


def _decode(body: bytes, fields: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=fields)
    except msgspec.ValidationError as error:
        raise _naming_the_field(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise RequestError("the body's JSON is nested too deeply") from None


def _naming_the_field(error: msgspec.ValidationError) -> RequestError:
    problem, field = str(error), ""
    if place := _PLACE.search(problem):
        problem, field = problem[: place.start()], place[1].removesuffix("[...]")
    if missing := _MISSING.fullmatch(problem):
        field = f"{field}.{missing[1]}".lstrip(".")
        return RequestError(f"{field} is required", param=field)
    problem = f"{problem[0].lower()}{problem[1:100]}"  # it may quote the value
    return RequestError(f"{field or 'the body'} is not valid: {problem}", param=field or None)
