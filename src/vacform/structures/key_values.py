"""The key=value pairs of an extxyz comment line: parsed per libAtoms's specification, written ASE-compatibly."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vacform.structures.text import NUMBER_PATTERN, parse_float

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_KEY = rf'{_QUOTED}|[^\s="]++'
_END = r"(?=[\s,;]|$)"
_FLAT_ARRAY = rf'\[(?:{_QUOTED}|[^][="])*+\]'
_VALUE = "|".join(
    [
        rf"{_QUOTED}(?:{_END}|(?=[A-Za-z]\w*+=))",
        rf'"[^"=]*+"{_END}',  # ends in an unescaped backslash, as a Windows directory does
        rf"""'[^'"=]*+'{_END}""",  # any other apostrophe is text
        rf"\{{[^{{}}=]*+\}}{_END}",
        rf"\[(?:[\s,]*+{_FLAT_ARRAY})++\s*+\]{_END}",
        rf"{_FLAT_ARRAY}{_END}",
        r"(?:\\\s|\S)*+",
    ]
)
# Whitespace may follow `=`, unless the next pair begins there: ASE writes an empty string as `key=`.
_PAIR = re.compile(rf"(?![,;])({_KEY})(?:\s*+=(?:\s++(?!(?:{_KEY})\s*+=))?({_VALUE}))?")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9]\d{0,17})")
_REAL = re.compile(rf"(?![-+]?\d+$|[-+]?0\d){NUMBER_PATTERN}|[-+]?(?:nan|inf)", re.IGNORECASE)
_BOOLEANS = {"T": True, "F": False} | {
    convert_case(str(value)): value for value in (True, False) for convert_case in (str, str.lower, str.upper)
}
_SPECIAL_KEYS = {key.lower(): key for key in ("Lattice", "Properties", "pbc", "Origin")}
# Keys whose quoted scalar is parsed as a number. For other keys, quotes denote a string.
_NUMERIC_KEY = re.compile(r".*energy.*|time|timestep|step|temperature(_k)?|pressure(_gpa)?", re.IGNORECASE)
_TENSOR_KEYS = ("stress", "virial")  # ASE requires nine components, column by column
_VOIGT_INDICES = [[0, 5, 4], [5, 1, 3], [4, 3, 2]]


def parse_key_values(comment: str) -> dict[str, Any]:
    """Parse a comment line. `Lattice`, `Properties`, `pbc` and `Origin` are case-insensitive; a bare key is True."""
    info: dict[str, Any] = {}
    for match in _PAIR.finditer(comment):
        key, text = _unquote_string(match[1]), match[2]
        if text is None:
            if key.lower() not in _SPECIAL_KEYS:  # otherwise it is free text
                info.setdefault(key, True)
            continue
        key = _SPECIAL_KEYS.get(key.lower(), key)
        info[key] = (
            _unquote_string(text.rstrip(",;").strip("'")) if key in ("Properties", "pbc") else _parse_value(key, text)
        )
    return info


def format_key_values(info: Mapping[str, Any]) -> str:
    pairs = [_format_pair(str(key), value) for key, value in info.items()]
    return " ".join(sorted(pairs, key=lambda pair: pair.endswith('=""')))  # ASE merges an empty value with the next key


def _unquote_string(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] == '"':
        return re.sub(r'\\([\\"n])', lambda match: "\n" if match[1] == "n" else match[1], text[1:-1])
    return re.sub(r'\\([\s=",\\{}[\]])', r"\1", text)


def _quote_string(text: str) -> str:
    return '"' + "\\n".join(re.split(r"\r\n|\r|\n", re.sub(r'([\\"])', r"\\\1", text))) + '"'


def _parse_value(key: str, text: str) -> Any:
    is_tensor = key.lower() in ("lattice", "origin", *_TENSOR_KEYS) or key == "F"
    delimiters = text[:1] + text[1:][-1:]
    if delimiters == "[]":
        rows = [re.findall(rf"{_QUOTED}|[^\s,]+", row[1:-1]) for row in re.findall(_FLAT_ARRAY, text)]
        if not rows or len({len(row) for row in rows}) > 1:
            return text
        tokens, is_nested = [token for row in rows for token in row], text[1:].lstrip().startswith("[")
        if (array := _parse_array(tokens)) is None:
            strings = [[_unquote_string(token) for token in row] for row in rows]
            return strings if is_nested else strings[0]
        if is_nested:
            return array.reshape(len(rows), -1)
    elif delimiters in ('""', "''", "{}"):
        text = _unquote_string(text) if delimiters == '""' else text[1:-1]
        if text.startswith("_JSON "):
            return _parse_json(text)
        tokens = (text.replace(",", " ") if is_tensor or delimiters == "{}" else text).split()
        if (array := _parse_array(tokens, is_tensor)) is None:
            return text
        if len(array) == 1:
            return array.item() if _NUMERIC_KEY.fullmatch(key) or delimiters == "{}" else text
    else:
        if (array := _parse_array(text.rstrip(",;").split(","), is_tensor)) is None:
            return _unquote_string(text)
        if len(array) == 1:
            return array.item()
    if len(array) == 9 and key in _TENSOR_KEYS:
        return array.reshape(3, 3, order="F")
    return array


def _parse_array(tokens: Sequence[str], allow_leading_zeros: bool = False) -> NDArray | None:
    """Return an integer, real or boolean array, or None for strings. Per the specification, 007 is a string."""
    if not tokens:
        return None
    if allow_leading_zeros:
        tokens = [re.sub(r"^([-+]?)0+(?=\d)", r"\1", token) for token in tokens]
    if all(_INTEGER.fullmatch(token) for token in tokens):
        return np.array([int(token) for token in tokens])
    if all(_INTEGER.fullmatch(token) or _REAL.fullmatch(token) for token in tokens):
        values = [parse_float(token) for token in tokens]
        overflows = any(math.isinf(value) and token[-1].isdigit() for value, token in zip(values, tokens, strict=True))
        return None if overflows else np.array(values)
    return np.array([_BOOLEANS[token] for token in tokens]) if all(token in _BOOLEANS for token in tokens) else None


def _parse_json(text: str) -> Any:
    """Parse ASE's `_JSON` extension, which encodes values that extxyz has no type for."""
    try:
        value = json.loads(text.removeprefix("_JSON "))
    except ValueError, RecursionError:
        return text
    try:
        array = np.array(value)
    except ValueError:  # a ragged list
        return value
    return array if array.dtype.kind in "ifb" else value


def _format_pair(key: str, value: Any) -> str:
    is_numeric = isinstance(value, np.ndarray | np.generic | int | float) and np.asarray(value).dtype.kind in "iufb"
    if key in _TENSOR_KEYS:
        if is_numeric and np.size(value) in (6, 9):
            value = (value.ravel()[_VOIGT_INDICES] if value.size == 6 else value).ravel(order="F")
        else:
            key += "_"
    if is_numeric and np.ndim(value) < 2 and np.size(value) > np.ndim(value):
        items = np.ravel(value).tolist()
        text = " ".join("FT"[item] if isinstance(item, bool) else repr(item) for item in items)
        text = f'"{text}"' if np.ndim(value) else text
    elif isinstance(value, str):
        is_bare = re.fullmatch(r"[A-Za-z][\w.:/+-]*", value) and _parse_array([value]) is None
        text = value if is_bare else _quote_string(value)
    else:
        text = _quote_string("_JSON " + json.dumps(value, default=_convert_to_json, skipkeys=True))
    return f"{key if re.fullmatch(r'[\w.:/+-]+', key) else _quote_string(key)}={text}"


def _convert_to_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
