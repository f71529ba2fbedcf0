"""Conversion of TOML tables to msgspec structures, with errors that name the key and the expected and actual value.

Limits are declared on the fields, as in `Annotated[int, Meta(ge=8, le=128, multiple_of=8)]`. The expected value in a
message is derived from the field's type, unless its `Meta` has a `description`.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, inspect

from vacform.errors import VacformError


def _expand_interval(items: list[Any]) -> list[Any]:
    if len(items) == 2 and items[0] > items[1]:
        raise ValueError("min exceeds max")
    return items * 2 if len(items) == 1 else items


def _expand_symmetric_interval(items: list[Any]) -> list[Any]:
    is_number = len(items) == 1 and type(items[0]) in (int, float)
    return [-abs(float(items[0])), abs(float(items[0]))] if is_number else _expand_interval(items)


# Annotations for tuples of fixed length that one value can stand for: x is [x, x], [-x, x] or [x, x, x].
INTERVAL = Meta(description="{item}, or [min, max] of such", extra={"expand": _expand_interval})
SYMMETRIC_INTERVAL = Meta(description=INTERVAL.description, extra={"expand": _expand_symmetric_interval})
PER_AXIS = Meta(description="{item}, or three such", extra={"expand": lambda x: x * 3 if len(x) == 1 else x})

Seed = Annotated[int, Meta(ge=0, le=2**31 - 1)]


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a UTF-8 TOML file, with or without a byte order mark."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise VacformError(f"{path} is not valid UTF-8 TOML: {error}") from error


def create_value_error(location: str, key: str, expected: str, actual: Any) -> VacformError:
    """Create the error for an invalid value of `key`. `expected` completes the phrase "must be"."""
    return VacformError(f"{location}: `{key}` must be {expected}, not {actual!r}")


def check_range(location: str, key: str, value: float, minimum: int, maximum: int) -> None:
    """Check inclusive limits that depend on other keys, and so cannot be declared on the field."""
    if not minimum <= value <= maximum:
        raise create_value_error(location, key, f"from {minimum} to {maximum}", value)


def convert_table[T: Struct](values: Any, struct_type: type[T], location: str) -> T:
    """Validate a table and convert it to a structure. `values` is not modified.

    An unknown or missing key, or an invalid value, raises a VacformError that starts with `location`.
    """
    if not isinstance(values, Mapping):
        raise VacformError(f"{location} must be a table of keys and values, not {values!r}")
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct_type)}
    for key in values:
        if key not in fields:
            raise VacformError(f"{location}: unknown key `{key}`; the choices are {', '.join(fields)}")
    arguments = {}
    for key, field in fields.items():
        if key in values:
            arguments[field.name] = convert_value(values[key], field.type, location, key)
        elif field.required:
            raise VacformError(f"{location}: `{key}` is missing; the table has {', '.join(values) or 'no keys'}")
    return struct_type(**arguments)


def convert_value(value: Any, value_type: Any, location: str, key: str) -> Any:
    """Validate the value of `key` and convert it to `value_type`.

    An integral float is accepted as an integer, a single item as a list, and a `Literal` in any letter case.
    """
    type_info = _strip_none(inspect.type_info(value_type))
    if isinstance(type_info, inspect.StructType):
        return convert_table(value, type_info.cls, f"{location}, [{key}]")
    try:
        return msgspec.convert(_normalize_value(value, type_info), value_type)
    except (ValueError, TypeError, OverflowError) as error:  # msgspec.ValidationError is a ValueError
        raise create_value_error(location, key, _describe_type(type_info), value) from error


def _strip_none(type_info: inspect.Type) -> inspect.Type:
    """Return T for `T | None`. TOML has no null, so None is only ever a default."""
    if isinstance(type_info, inspect.UnionType):
        (type_info,) = (member for member in type_info.types if not isinstance(member, inspect.NoneType))
    return type_info


def _normalize_value(value: Any, type_info: inspect.Type) -> Any:
    if value is None:
        return None
    items = list(value) if isinstance(value, list | tuple) else [value]
    match type_info:
        case inspect.Metadata(type=inner, extra=extra):
            return _normalize_value(extra["expand"](items) if extra else value, inner)
        case inspect.IntType() if isinstance(value, float) and value.is_integer():
            return int(value)
        case inspect.FloatType() if isinstance(value, float):
            return float(value)  # msgspec rejects subclasses, such as numpy.float64
        case inspect.LiteralType(values=choices) if isinstance(value, str):
            return next((choice for choice in choices if str(choice).lower() == value.lower()), value)
        case inspect.VarTupleType(item_type=item_type) | inspect.TupleType(item_types=(item_type, *_)):
            return [_normalize_value(item, item_type) for item in items]
        case inspect.DictType(value_type=value_type) if isinstance(value, Mapping):
            return {key: _normalize_value(item, value_type) for key, item in value.items()}
    return value


def _describe_type(type_info: inspect.Type) -> str:
    match type_info:
        case inspect.Metadata(type=inner, extra_json_schema={"description": str(description)}):
            item = _describe_type(inner.item_types[0]) if isinstance(inner, inspect.TupleType) else ""
            return description.format(item=item)
        case inspect.IntType(ge=minimum, le=maximum, multiple_of=step):
            return (f"a multiple of {step}" if step else "an integer") + _describe_limits(minimum, maximum)
        case inspect.FloatType(ge=minimum, le=maximum):
            return "a number" + _describe_limits(minimum, maximum)
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType():
            return "a string in quotes"
        case inspect.LiteralType(values=choices):
            return f"one of {', '.join(str(choice) for choice in choices if choice != '')}"
        case inspect.VarTupleType(item_type=item_type, min_length=min_length):
            return f"{_describe_type(item_type)}, or a {'non-empty ' if min_length else ''}list of such"
        case inspect.TupleType(item_types=item_types):
            return f"a list of {len(item_types)} values, each {_describe_type(item_types[0])}"
        case inspect.DictType(value_type=inspect.AnyType()):
            return "a table of keys and values"
        case inspect.DictType(value_type=value_type):
            return f"a table in which each value is {_describe_type(value_type)}"
    raise NotImplementedError(f"no description for the field type {type_info}")


def _describe_limits(minimum: float | None, maximum: float | None) -> str:
    return "" if minimum is None or maximum is None else f" from {minimum:.10g} to {maximum:.10g}"
