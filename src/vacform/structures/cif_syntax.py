"""CIF syntax: data blocks of tags, single values and loops."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from vacform.errors import VacformError
from vacform.structures.text import Lines

# A quote closes a value only before whitespace, so O'Neil needs no escape.
_TOKEN = re.compile(r"""'(.*?)'(?=\s|$)|"(.*?)"(?=\s|$)|(#.*)|(\S+)""")
_KEYWORD = re.compile(r"_|loop_$|data_|global_$|save_|stop_$", re.IGNORECASE)
MISSING_VALUES = ("", "?", ".")


@dataclass
class Table:
    """A loop, or one tag with its value. `rows` holds the values by line of the file, not by loop row."""

    line_number: int
    is_loop: bool
    tags: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)


@dataclass
class Block:
    """A data block: one table per occurrence of a tag. Tags are lower case, with `_` for CIF 2's and mmCIF's `.`."""

    tables: dict[str, list[Table]] = field(default_factory=dict)

    def find_table(self, *tags: str) -> tuple[str, Table] | None:
        """Return the first of `tags` that has values, and its table."""
        for tag in tags:
            if tables := [table for table in self.tables.get(tag, []) if table.rows]:
                if any(table.rows != tables[0].rows for table in tables[1:]):
                    raise VacformError(
                        f"line {tables[-1].line_number}: {tag} occurs twice in one block, with different values: "
                        "begin each structure with a data_ line"
                    )
                return tag, tables[0]
        return None

    def get_column(self, *tags: str) -> list[str]:
        """Return the values of the first of `tags` that has any."""
        if not (match := self.find_table(*tags)):
            return []
        tag, table = match
        if not table.is_loop:
            return [" ".join(table.rows[0])]  # some writers omit the quotes around P 1
        values = [value for row in table.rows for value in row]
        if len(values) % len(table.tags):
            raise VacformError(
                f"line {table.line_number}: the loop with {tag} has {len(values)} values, expected a multiple of "
                f"{len(table.tags)}: the file is truncated, or a value is missing"
            )
        return values[table.tags.index(tag) :: len(table.tags)]

    def get_value(self, *tags: str) -> str:
        """Return the first non-missing value of `tags`, or an empty string."""
        values = (value.strip() for tag in tags for value in self.get_column(tag)[:1])
        return next((value for value in values if value not in MISSING_VALUES), "")


def parse_blocks(lines: Lines) -> Iterator[Block]:
    """Yield the data blocks. The first block's `data_` line is optional."""
    block, table = Block(), Table(0, False)
    for tokens in _tokenize(lines):
        row: list[str] = []
        for token, is_keyword in tokens:
            if not is_keyword:
                if not row:
                    table.rows.append(row)
                row.append(token)
                continue
            keyword, row = token.lower().replace(".", "_"), []
            if keyword.startswith("data_"):
                yield block
                block = Block()
            if not (keyword[0] == "_" and table.is_loop and not table.rows):
                table = Table(lines.line_number, keyword == "loop_")
            if keyword[0] == "_":
                table.tags.append(keyword)
                block.tables.setdefault(keyword, []).append(table)
    yield block


def _tokenize(lines: Lines) -> Iterator[list[tuple[str, bool]]]:
    """Yield each line's (token, is_keyword) pairs. Keywords are tags and reserved words."""
    text_field: list[str] | None = None
    for line in lines:
        if text_field is not None:
            if line.startswith(";") or line.strip() == ";":
                yield [(" ".join(text_field), False)]
                text_field, line = None, line.lstrip()[1:]
            else:
                text_field.append(line)
                continue
        elif line.startswith(";") or line.strip() == ";":
            text_field = [line.lstrip()[1:]]
            continue
        yield [
            (single or double or bare, bool(bare and _KEYWORD.match(bare)))
            for single, double, comment, bare in _TOKEN.findall(line)
            if not comment
        ]
    if text_field is not None:
        raise VacformError("the file is truncated: a text field has no closing `;`")
