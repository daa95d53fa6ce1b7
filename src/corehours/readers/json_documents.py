"""Decode large JSON documents directly from bytes into typed structures."""

import codecs
import io
import re
import shutil

import msgspec

from corehours.readers.io.files import File

# Strings are matched too, so that a NaN inside one is left unchanged.
_STRING_OR_NON_FINITE = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN|-?Infinity')


def decode_file[T](file: File, result_type: type[T]) -> T:
    return decode_bytes(read_content(file), result_type)


def read_content(file: File) -> bytes:
    """Return the bytes of `file` without a BOM."""
    buffer = io.BytesIO()
    shutil.copyfileobj(file.stream, buffer, 1 << 20)
    return buffer.getvalue().removeprefix(codecs.BOM_UTF8)


def decode_bytes[T](data: bytes, result_type: type[T]) -> T:
    """Decode `data` as `result_type`, or raise ValueError with the cause.

    NaN and Infinity are not JSON, but Python's `json` module writes them; they are decoded as null.
    """
    try:
        try:
            return msgspec.json.decode(data, type=result_type, strict=False)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
            repaired = _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", data)
            return msgspec.json.decode(repaired, type=result_type, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ValueError(f"truncated or invalid JSON ({error})" if data.strip() else "the file is empty") from error
