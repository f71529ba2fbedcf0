"""Line and table reading for text files, with line numbers in errors."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from vacform import _core
from vacform.errors import VacformError
from vacform.structures.frame import Columns

BLOCK_ROWS = 16384
CHECKED_LINES = 64  # rows that `check_last_number` compares
MAX_LINE_LENGTH = 10_000_000
TYPE_DESCRIPTIONS = {int: "an integer", float: "a number", str: f"a token of at most {_core.MAX_TOKEN_BYTES} bytes"}
# Possessive, so that a pattern of several numbers never splits one.
NUMBER_PATTERN = r"[-+]?(?:\d++\.?+\d*+|\.\d++)(?:[eEdD][-+]?\d++)?+"


class TruncatedFileError(VacformError):
    """The file ends inside a frame, as the output of a running or killed job does."""


class UnterminatedLine(str):
    """The last line of a file that has no final newline, which may therefore be incomplete."""


def parse_float(token: str) -> float:
    """As `float`, and also for Fortran's `1.5D0`."""
    return float(token.replace("D", "e").replace("d", "e").replace("_", "?"))  # float() would accept 1_0


def parse_integer(token: str) -> int:
    """As `int`, and also for an integer-valued real."""
    if token.lstrip("+-").isdecimal():
        return int(token)
    if not (value := parse_float(token)).is_integer():
        raise ValueError(f"{token!r} is not an integer")
    return int(value)


def is_number(token: str) -> bool:
    try:
        parse_float(token)
    except ValueError:
        return False
    return True


def split_lines(text: TextIO, is_truncated: Callable[[], bool]) -> Iterator[str]:
    """Return the lines of `text` without newlines, in bounded memory. `is_truncated` is called at the end."""

    def read_batches() -> Iterator[list[str]]:
        last_line = ""
        while not last_line and (chunk := text.read(1 << 13)):
            remainder = text.readline(MAX_LINE_LENGTH)
            if len(remainder) == MAX_LINE_LENGTH:
                raise VacformError(
                    f"a line has over {MAX_LINE_LENGTH:,} characters, so the file is corrupt or is not text"
                )
            batch = (chunk + remainder).split("\n")
            last_line = batch.pop()
            yield batch
        if is_truncated():
            raise TruncatedFileError("the compressed data ended before the end-of-stream marker")
        if last_line:
            yield [UnterminatedLine(last_line)]

    return chain.from_iterable(read_batches())


class Lines:
    """A line stream with look-ahead and a line counter."""

    def __init__(self, stream: Iterable[str]) -> None:
        self._stream = iter(stream)
        self._buffer: deque[str] = deque()
        self.line_number = 0
        self.last_line = ""
        self.frame_count = 0  # complete frames so far; the caller of a reader updates it

    def make_error(self, message: str, *, may_be_truncated: bool = True) -> VacformError:
        """Return an error that has the current line number."""
        is_truncated = may_be_truncated and isinstance(self.last_line, UnterminatedLine)
        return (TruncatedFileError if is_truncated else VacformError)(f"line {self.line_number}: {message}")

    def look_ahead(self, count: int) -> list[str]:
        """Return up to `count` following lines, blank ones included, without consuming them."""
        try:
            self._buffer.extend(islice(self._stream, max(count - len(self._buffer), 0)))
        except TruncatedFileError as error:
            self._stream = _raise_on_iteration(error)
        return list(islice(self._buffer, count))

    def read_line(self, description: str) -> str:
        """Return the next line, stripped, even if blank. `description` names it in the end-of-file error."""
        line = self._buffer.popleft() if self._buffer else next(self._stream, None)
        if line is None:
            raise TruncatedFileError(f"the file is truncated: expected {description} after line {self.line_number}")
        self.line_number += 1
        self.last_line = line
        return line.strip()

    def peek(self) -> str | None:
        """Skip blank lines and `#` comments, and return the next line without consuming it. None at the end."""
        while (line := self._buffer.popleft() if self._buffer else next(self._stream, None)) is not None:
            if (stripped := line.strip()) and stripped[0] != "#":
                self._buffer.appendleft(line)
                return stripped
            self.line_number += 1
        return None

    def read_content(self, description: str) -> str:
        """Return the next line that is neither blank nor a comment."""
        self.peek()
        return self.read_line(description)

    def __iter__(self) -> Iterator[str]:
        """Consume the remaining lines, unstripped."""
        while block := self._read_block(1):
            self.line_number += 1
            yield block[0]

    def parse_tokens[T](
        self, tokens: Sequence[str], parse: Callable[[str], T], count: int, description: str
    ) -> list[T]:
        """Parse the first `count` of `tokens`. `description` names the expected content in the error."""
        try:
            if len(tokens) >= count:
                return [parse(token) for token in tokens[:count]]
        except ValueError:
            pass
        raise self.make_error(f"expected {description}, got {' '.join(tokens)[:80]!r}")

    def parse_atom_count(self, tokens: Sequence[str]) -> int:
        (count,) = self.parse_tokens(tokens, parse_integer, 1, "the number of atoms")
        if count < 0:
            raise self.make_error(f"the number of atoms is {count}, expected 0 or more")
        return count

    def read_table(self, row_count: int, types: dict[str, type], *, quoted: bool = False) -> Columns:
        """Read `row_count` rows in blocks, so that memory is bounded by the file's size, not by `row_count`."""
        type_codes = "".join(np.dtype(column_type).kind for column_type in types.values())
        blocks: list[list[NDArray]] = []
        last_lines: list[str] = []
        rows_read = 0
        while rows_read < row_count:
            if self.peek() is None:
                raise TruncatedFileError(f"the file is truncated: it ends after {rows_read} of {row_count} atoms")
            block = self._read_block(min(row_count - rows_read, BLOCK_ROWS))
            columns, line_count, invalid_column = _core.parse_rows(block, type_codes, quoted)
            blocks.append(columns)
            rows_read += len(columns[0])
            if line_count < len(block):
                self.line_number += line_count + 1
                self.last_line = block[line_count]
                cause = _describe_invalid_row(block[line_count], types, invalid_column)
                raise self.make_error(f"atom {rows_read + 1} of {row_count}: {cause}")
            self.line_number += line_count
            self.last_line = block[-1]
            last_lines = last_lines[-CHECKED_LINES:] + block[-CHECKED_LINES:]
        self.check_last_number(last_lines)
        return {
            name: np.concatenate([block[index] for block in blocks] or [np.empty(0, column_type)])
            for index, (name, column_type) in enumerate(types.items())
        }

    def read_real_table(self, row_count: int, column_count: int) -> NDArray | None:
        """Read `row_count` rows of exactly `column_count` reals. On a mismatch, consume nothing and return None."""
        if not row_count or len("".join(self.look_ahead(1)).split()) != column_count:
            return None
        block = self.look_ahead(row_count)
        columns = _core.parse_rows(block, "f" * column_count, False)[0]
        if len(columns[0]) < row_count:
            return None
        self.last_line = self._read_block(row_count)[-1]
        self.line_number += row_count
        self.check_last_number(block)
        return np.column_stack(columns)

    def check_last_number(self, rows: list[str]) -> None:
        """Detect a trajectory that ends inside a number: no final newline, and a token shorter than all above it."""
        is_unterminated = isinstance(self.last_line, UnterminatedLine) and not self.last_line[-1].isspace()
        if not (rows and self.frame_count and is_unterminated):
            return
        *above, last = [row.split()[-1] for row in rows[-CHECKED_LINES:] if row.strip()]
        if above and all(
            len(last) + 2 <= len(token) and len(last.partition(".")[2]) + 2 <= len(token.partition(".")[2])
            for token in above
        ):
            raise self.make_error(f"the file ends inside the number {last!r}")

    def _read_block(self, count: int) -> list[str]:
        block = [self._buffer.popleft() for _ in range(min(count, len(self._buffer)))]
        block += islice(self._stream, count - len(block))
        return block


def _raise_on_iteration(error: Exception) -> Iterator[str]:
    yield from ()
    raise error


def _describe_invalid_row(line: str, types: dict[str, type], invalid_column: int) -> str:
    tokens = line.partition("#")[0].split()
    if invalid_column < 0 or len(tokens) != len(types):
        return f"expected {len(types)} values ({' '.join(types)[:200]}), got {' '.join(tokens)[:120]!r}"
    name, column_type = list(types.items())[invalid_column]
    return f"{name} must be {TYPE_DESCRIPTIONS[column_type]}, got {tokens[invalid_column][:40]!r}"
