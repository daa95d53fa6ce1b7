"""Walk through the outer objects and arrays of a JSON document of any size. Only one inner value is held at a time."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

lazy import msgspec

from corehours.readers.blocks import MAX_RECORD_BYTES
from corehours.readers.io.files import File, open_text

PIECE_SIZE = 1 << 18

# A token that is cut by the end of the buffer, such as a number or an escape, ends or fails within this distance.
_MAX_TOKEN_LENGTH = 16
_TRUNCATED = "unexpected end of the text"


class InvalidJsonError(ValueError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"truncated or invalid JSON ({cause})")

    @classmethod
    def from_error(cls, error: Exception) -> InvalidJsonError:
        return error if isinstance(error, cls) else cls(error)


def iter_text_pieces(file: File, start: int = 0) -> Iterator[str]:
    """Yield the text of `file` from the character index `start`."""
    with open_text(file.stream) as stream:
        stream.read(start)
        while text := stream.read(PIECE_SIZE):
            yield text


class _Scanner[T: (str, bytes)](ABC):
    """A cursor in the concatenation of `pieces`. Its methods raise InvalidJsonError, which names the line."""

    def __init__(self, pieces: Iterable[T], first_line: int = 1) -> None:
        self._pieces: Iterator[T] = iter(pieces)
        self._buffer: T = self._convert("")
        self._index = 0
        self._first_line = first_line  # of the buffer
        self._token_pattern: re.Pattern[T] = re.compile(self._convert(r"[^ \t\r\n]"))

    @abstractmethod
    def _convert(self, text: str) -> T:
        """Return `text` in the type of the buffer."""

    @abstractmethod
    def _decode_value(self) -> tuple[Any, int, str | None]:
        """Return the value at the cursor, the index of its end or of its error, and the cause of the error."""

    def skip_to(self, characters: str) -> bool:
        """Skip any text, such as a shell prompt, up to one of `characters`. Return False if there is none."""
        return self._find_pattern(re.compile(self._convert(f"[{re.escape(characters)}]"))) is not None

    def peek_token(self) -> str:
        """Skip white space, and return the next character, or an empty string at the end."""
        match = self._find_pattern(self._token_pattern)
        return chr(ord(match[0])) if match else ""

    def read_value(self) -> Any:
        self.peek_token()
        while True:
            try:
                value, end, cause = self._decode_value()
            except RecursionError as error:
                raise self._create_error("too deeply nested", self._index) from error
            if end + _MAX_TOKEN_LENGTH < len(self._buffer) or not self._extend_buffer():
                break
        if cause:
            raise self._create_error(cause, end)
        self._index = end
        return value

    def iter_items(self, *, is_open: bool = False) -> Iterator[Any]:
        """Yield the values of the array at the cursor. With `is_open`, the cursor is already past its bracket."""
        if not is_open:
            self._read_token("[")
        for _ in self._iter_elements("]"):
            yield self.read_value()

    def iter_keys(self) -> Iterator[str]:
        """Yield the keys of the object at the cursor. After each, the caller must read its value."""
        self._read_token("{")
        for _ in self._iter_elements("}"):
            if self.peek_token() != '"':
                self._read_token('"')
            key = self.read_value()
            self._read_token(":")
            yield key if isinstance(key, str) else json.loads(key)

    def _iter_elements(self, closing_token: str) -> Iterator[None]:
        if self.peek_token() == closing_token:
            self._index += 1
            return
        yield
        while self._read_token("," + closing_token) == ",":
            yield

    def _read_token(self, expected_tokens: str) -> str:
        if not (token := self.peek_token()):
            raise self._create_error(_TRUNCATED, self._index)
        if token not in expected_tokens:
            raise self._create_error(f"expected {' or '.join(map(repr, expected_tokens))}", self._index)
        self._index += 1
        return token

    def _find_pattern(self, pattern: re.Pattern[T]) -> re.Match[T] | None:
        while not (match := pattern.search(self._buffer, self._index)):
            self._index = len(self._buffer)
            if not self._extend_buffer():
                return None
        self._index = match.start()
        return match

    def _extend_buffer(self) -> bool:
        """Drop the text before the cursor, and at least double the rest. Return False if the input has ended."""
        pending_length = len(self._buffer) - self._index
        if pending_length > MAX_RECORD_BYTES:
            raise self._create_error(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB", self._index)
        pieces: list[T] = [self._buffer[self._index :]]
        new_length = 0
        while new_length <= pending_length and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            new_length += len(piece)
        if new_length:
            self._first_line = self._get_line(self._index)
            self._buffer = self._convert("").join(pieces)
            self._index = 0
        return new_length > 0

    def _get_line(self, index: int) -> int:
        # This is three times as fast as `count`.
        text = self._buffer[:index]
        return self._first_line + len(text) - len(text.replace(self._convert("\n"), self._convert("")))

    def _create_error(self, cause: str, index: int) -> InvalidJsonError:
        return InvalidJsonError(f"line {self._get_line(index)}: {cause}")


class ValueScanner(_Scanner[str]):
    """Reads Python objects. It accepts NaN, and control characters within strings."""

    _decoder = json.JSONDecoder(strict=False)

    def _convert(self, text: str) -> str:
        return text

    def _decode_value(self) -> tuple[Any, int, str | None]:
        try:
            return *self._decoder.raw_decode(self._buffer, self._index), None
        except json.JSONDecodeError as error:
            if error.msg.startswith("Unterminated") or error.pos == len(self._buffer):
                return None, len(self._buffer), _TRUNCATED
            return None, error.pos, error.msg
        except ValueError as error:  # An integer has thousands of digits.
            return None, self._index, str(error)


class RawScanner(_Scanner[bytes]):
    """Reads each value as its undecoded bytes, for a decoder that is faster than Python's."""

    def _convert(self, text: str) -> bytes:
        return text.encode()

    def _decode_value(self) -> tuple[Any, int, str | None]:
        try:
            msgspec.json.decode(memoryview(self._buffer)[self._index :], type=msgspec.Raw)
        except msgspec.DecodeError as error:
            # Only its message tells where msgspec has stopped.
            cause, _, offset = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
            if not offset:
                return None, len(self._buffer), _TRUNCATED
            index = self._index + int(offset[:-1])
            if cause != "trailing characters":
                return None, index, cause
            return self._buffer[self._index : index - 1], index - 1, None
        return self._buffer[self._index :], len(self._buffer), None
