"""Conversion of TOML tables to typed structures."""

from typing import Annotated, Literal

import numpy as np
import pytest
from msgspec import Meta, Struct

from vacform import VacformError
from vacform.config.validation import INTERVAL, PER_AXIS, SYMMETRIC_INTERVAL, convert_table

Number = Annotated[float, Meta(ge=-1, le=1)]
Width = Annotated[int, Meta(ge=8, le=128, multiple_of=8)]


class Inner(Struct):
    width: Width
    mode: Literal["soap", "adamw"] = "soap"


class Outer(Struct):
    inner: Inner | None = None
    numbers: tuple[Number, ...] = ()
    interval: Annotated[tuple[Number, Number], INTERVAL] | None = None
    symmetric: Annotated[tuple[Number, Number], SYMMETRIC_INTERVAL] | None = None
    widths: Annotated[tuple[Width, Width, Width], PER_AXIS] | None = None


def test_shorthand_values_are_expanded_without_modifying_input():
    inner = {"width": 16.0, "mode": "AdamW"}
    values = {"inner": inner, "numbers": np.float64(1), "interval": 0.5, "symmetric": -0.5, "widths": [8]}
    expected = Outer(Inner(16, "adamw"), (1.0,), (0.5, 0.5), (-0.5, 0.5), (8, 8, 8))
    assert convert_table(values, Outer, "a.toml") == expected
    assert inner["mode"] == "AdamW"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"inner": {"width": 8.5}}, "a.toml, [inner]: `width` must be a multiple of 8 from 8 to 128, not 8.5"),
        ({"inner": {"width": 8, "mode": "sgd"}}, "`mode` must be one of adamw, soap, not 'sgd'"),
        ({"inner": {"wdith": 8}}, "unknown key `wdith`; the choices are width, mode"),
        ({"inner": {}}, "`width` is missing"),
        ({"inner": 3}, "a.toml, [inner] must be a table"),
        ({"numbers": float("nan")}, "`numbers` must be a number from -1 to 1, or a list of such, not nan"),
        ({"numbers": [True]}, "not [True]"),
        ({"interval": [1, 0]}, "[min, max] of such, not [1, 0]"),
        ({"symmetric": 10**400}, "`symmetric` must be"),
        ({"widths": [8, 8]}, "or three such, not [8, 8]"),
    ],
)
def test_error_names_location_key_expected_and_actual_value(values, message):
    with pytest.raises(VacformError) as caught:
        convert_table(values, Outer, "a.toml")
    assert message in str(caught.value)
