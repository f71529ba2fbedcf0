"""An interatomic potential, represented by the LAMMPS commands that define it."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from ase.data import chemical_symbols

from vacform.config.recipe import PotentialTable
from vacform.config.validation import create_value_error
from vacform.errors import VacformError
from vacform.lammps.potentials import describe_missing_potential, search_potential_file
from vacform.support.files import compute_checksum

# Suffixes that mark an argument as a file name. LAMMPS itself reports a missing file that has another suffix.
_POTENTIAL_FILE_NAME = re.compile(r"\.(eam|alloy|fs|setfl|adp|meam|spline|snapcoeff|snapparam|y?ace|table|txt)$", re.I)


@dataclass(frozen=True)
class Potential:
    """LAMMPS's atom type n is `elements[n - 1]`."""

    elements: tuple[str, ...]
    lines: tuple[tuple[str | Path, ...], ...]  # each command's name and arguments
    checksums: dict[str, str]  # the SHA-256 of each file, by its name in the recipe

    @contextmanager
    def open_commands(self) -> Iterator[list[str]]:
        """Yield the commands with every argument quoted. A path that LAMMPS cannot parse gets a temporary symlink."""
        with TemporaryDirectory() as link_directory:

            def quote_argument(argument: str | Path) -> str:
                if isinstance(argument, Path) and not _is_quotable(str(argument)):
                    link = Path(mkdtemp(dir=link_directory), re.sub(r"[^-\w.]", "_", argument.name, flags=re.ASCII))
                    link.symlink_to(argument)
                    argument = link
                return f"'{argument}'" if '"' in str(argument) else f'"{argument}"'

            yield [" ".join([str(name), *map(quote_argument, arguments)]) for name, *arguments in self.lines]


def read_potential(
    table: PotentialTable, elements: tuple[str, ...], directory: Path, location: str = "[potential]"
) -> Potential:
    """Parse a recipe's `[potential]`. Files are searched in `directory`, `LAMMPS_POTENTIALS` and LAMMPS's own."""
    commands, checksums = [], {}
    for key, line in [("pair_style", table.pair_style), *(("pair_coeff", line) for line in table.pair_coeff)]:
        tokens = _split_arguments(line, key, location)
        if key == "pair_coeff" and _has_wrong_element_order(tokens, elements):
            expected = f"a line that ends in the recipe's elements in order, {' '.join(elements)}"
            raise create_value_error(location, key, expected, line)
        arguments: list[str | Path] = []
        for index, token in enumerate(tokens):
            # An element symbol or a style name is never a path, even if a file has that name.
            is_keyword = token in chemical_symbols or (key, index) == ("pair_style", 0)
            path = None if is_keyword else search_potential_file(token, directory)
            if path:
                checksums[token] = compute_checksum(path)
            elif not _is_quotable(token):
                raise VacformError(
                    f"{location}: the argument {token!r} of `{key}` must be an existing file, or printable ASCII with "
                    "only one kind of quote"
                )
            elif _POTENTIAL_FILE_NAME.search(token):
                raise VacformError(f"{location}: {describe_missing_potential(token, directory, table.credit or '')}")
            arguments.append(path.resolve() if path else token)
        commands.append((key, *arguments))
    return Potential(elements, tuple(commands), checksums)


def _split_arguments(line: str, key: str, location: str) -> list[str]:
    expected = f"the arguments of LAMMPS's {key} command"
    try:
        tokens = shlex.split(line)
    except ValueError as error:
        raise create_value_error(location, key, f"{expected} ({error})", line) from error
    if not tokens or tokens[0] == key:
        raise create_value_error(location, key, f"{expected}, without the command name", line)
    return tokens


def _has_wrong_element_order(tokens: list[str], elements: tuple[str, ...]) -> bool:
    """LAMMPS accepts any order, and a wrong one would assign every label to the wrong element."""
    mapping = tokens[-len(elements) :]
    return all(token in chemical_symbols or token == "NULL" for token in mapping) and any(
        token not in (element, "NULL") for token, element in zip(mapping, elements, strict=False)
    )


def _is_quotable(token: str) -> bool:
    """Whether quoting preserves `token`. Inside quotes LAMMPS ignores `$` and `#`, but rewrites non-ASCII text."""
    return token.isascii() and token.isprintable() and not ('"' in token and "'" in token)
