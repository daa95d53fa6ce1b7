"""Delta Lake's inline deletion vectors: the indices of a file's superseded rows, as a Roaring bitmap in Z85 text."""

import base64
import struct
from collections.abc import Sequence
from itertools import accumulate, groupby

from corehours.store.commits import DeletionVector

MAX_ROW_COUNT = 4096  # the capacity of an array container, the only kind that is implemented

# Delta's magic number, the number of 32-bit bitmaps, the key and the cookie of the only one, and its container count.
_HEADER = struct.Struct("<IQIII")
_MAGIC_NUMBER, _COOKIE = 1_681_511_377, 12_346


def encode_rows(row_indices: Sequence[int]) -> DeletionVector:
    """Return the vector of up to MAX_ROW_COUNT sorted `row_indices`."""
    containers = {key: [row & 0xFFFF for row in rows] for key, rows in groupby(row_indices, lambda row: row >> 16)}
    sizes = [2 * len(values) for values in containers.values()]
    offsets = accumulate(sizes[:-1], initial=8 + 8 * len(containers))
    data = b"".join(
        [
            _HEADER.pack(_MAGIC_NUMBER, 1, 0, _COOKIE, len(containers)),
            *(struct.pack("<HH", key, len(values) - 1) for key, values in containers.items()),
            *(struct.pack("<I", offset) for offset in offsets),
            *(struct.pack(f"<{len(values)}H", *values) for values in containers.values()),
        ]
    )
    return DeletionVector(base64.z85encode(data + bytes(-len(data) % 4)).decode(), len(data), len(row_indices))


def decode_rows(vector: DeletionVector | None) -> list[int]:
    """Return the row indices of a result of `encode_rows`."""
    if vector is None:
        return []
    data = base64.z85decode(vector.text)
    container_count = _HEADER.unpack_from(data)[-1]
    offset = _HEADER.size + 8 * container_count
    row_indices: list[int] = []
    for key, last_index in struct.iter_unpack("<HH", data[_HEADER.size :][: 4 * container_count]):
        row_indices += (key << 16 | value for value in struct.unpack_from(f"<{last_index + 1}H", data, offset))
        offset += 2 * (last_index + 1)
    return row_indices
