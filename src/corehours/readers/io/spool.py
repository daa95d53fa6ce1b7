"""Keep the content of streams that can be read only once, until it is known whether they are needed."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

_MAX_MEMORY_BYTES = 16 << 20


class Spool:
    """Stores contents consecutively in one anonymous temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = 0

    def append_chunks(self, chunks: Iterable[bytes]) -> None:
        self.file.seek(0, os.SEEK_END)
        for chunk in chunks:
            self.size += self.file.write(chunk)

    def open_range(self, start: int, end: int) -> IO[bytes]:
        if end - start > io.DEFAULT_BUFFER_SIZE:
            return io.BufferedReader(_RangeStream(self.file, start, end))
        self.file.seek(start)
        return io.BytesIO(self.file.read(end - start))


@contextmanager
def open_spool() -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES) as file:
        yield Spool(file)


class _RangeStream(io.RawIOBase):
    def __init__(self, file: Any, start: int, end: int) -> None:
        self._file = file
        self._offset = start
        self._end = end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._offset)
        byte_count = int(self._file.readinto(memoryview(buffer)[: self._end - self._offset]))
        self._offset += byte_count
        return byte_count
