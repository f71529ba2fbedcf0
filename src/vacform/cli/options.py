"""Options and argument parsing that several commands share."""

import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from vacform.errors import VacformError

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
add_quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
add_seed_option = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=1, show_default=True)


class RepeatedOption(click.Option):
    """An option that takes one argument each time it is given, which `ListCommand` does not split."""


class ElementValue(click.ParamType):
    """An argument such as `Co=-4.407`."""

    name = "element=number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, float]:
        element, _, number = str(value).partition("=")
        try:
            return element.capitalize(), float(number)
        except ValueError:
            self.fail(f"expected ELEMENT=NUMBER, as in Co=-4.407, got {value!r}", param, ctx)


class ListCommand(click.Command):
    """A command whose repeatable options take lists (`--elements Fe Ni Cr`), and whose warnings are one line each."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [option for option in self.params if option.multiple and not isinstance(option, RepeatedOption)]
        list_options = {name: option for option in options for name in option.opts}
        expanded: list[str] = []
        name, has_value = None, False
        for token in args:
            option, equals, value = token.partition("=")
            if option in list_options:
                if name and not has_value:
                    raise click.BadOptionUsage(name, f"Option '{name}' requires an argument.")
                name, has_value, token = option, False, value
                if not equals:
                    continue
            if name and (not has_value or _is_list_item(token, list_options[name])):
                if re.search(r"\d,\d", token) and list_options[name].type is click.FLOAT:
                    raise click.BadOptionUsage(
                        name, f"{name} {token} is ambiguous: use a point for decimals, and spaces between values."
                    )
                for item in token.replace(",", " ").split() or [token]:
                    expanded += [name, item]
                has_value = True
            else:
                name = None
                expanded.append(token)
        return super().parse_args(ctx, expanded + ([name] if name and not has_value else []))

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            return super().invoke(ctx)


def _is_list_item(token: str, option: click.Parameter) -> bool:
    """A file name ends a list. A directory name does not, since directories such as `Ni` and `600` are common."""
    pattern = r"[-+]?[\d.][-+\d.eE, ]*" if option.type is click.FLOAT else r"[A-Za-z][A-Za-z, ]*"
    if isinstance(option.type, ElementValue):
        pattern = r"[A-Za-z]+=.*"
    return bool(re.fullmatch(pattern, token)) and not Path(token).is_file()


def add_prediction_options(function: Callable) -> Callable:
    """Add the options that correspond to the fields of `PredictionOptions`."""
    options = [
        click.option("-m", "--model", default="CoCrFeNi", show_default=True, help="A bundled model's name, or a file."),
        click.option(
            "-e",
            "--elements",
            multiple=True,
            metavar="E1 E2 ...",
            help="One element per atom type, as in pair_coeff, for files that do not name theirs. "
            "NULL marks a type outside the model.",
        ),
        click.option(
            "-p",
            "--pressure",
            type=float,
            multiple=True,
            metavar="GPA ...",
            help="The pressure for the enthalpy, positive in compression: one value, or one per frame.",
        ),
        click.option("--pressure-key", metavar="KEY", help="Take each frame's pressure from this extxyz key."),
        click.option(
            "--pressure-column",
            metavar="COLUMN",
            help="Take each atom's pressure from this column: a local average, never one atom's own stress.",
        ),
        click.option(
            "--pressure-unit",
            type=click.Choice(["GPa", "bar"], case_sensitive=False),
            default="GPa",
            show_default=True,
            help="The unit of the three options above.",
        ),
        click.option(
            "--reference",
            type=click.Choice(["sample", "local"], case_sensitive=False),
            help="The reservoir: the frame's crystalline atoms, or a crystal in each site's own state. Default: "
            "sample; local with --pressure-column, or if the model has no removal energy.",
        ),
        click.option(
            "--chemical-potentials",
            type=ElementValue(),
            multiple=True,
            metavar="E1=EV E2=EV ...",
            help="The reservoir's chemical potentials, for every element present, instead of the sample's.",
        ),
        click.option(
            "--deformation",
            type=float,
            nargs=9,
            metavar="F11 F12 ... F33",
            help="For Deep Sets models: one deformation gradient, row by row, instead of each atom's local strain.",
        ),
        click.option(
            "--periodic",
            type=click.Choice(["xyz", "xy", "xz", "yz", "x", "y", "z", "none"], case_sensitive=False),
            help="The periodic cell vectors. Default: the file's, or xyz if the format has none.",
        ),
        click.option("--threads", type=click.IntRange(min=1), help="The number of CPU threads."),
        click.option("--device", default="cpu", show_default=True, help="cpu, cuda or hip."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def check_not_an_input(output: Path | None, inputs: Sequence[Path]) -> None:
    if output and output.exists() and any(output.samefile(path) for path in inputs):
        raise VacformError(f"the output {output} is the input, and would be overwritten: choose another path")
