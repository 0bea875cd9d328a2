"""From a chunk's bytes to its values, by the codecs on a fixed list.

An array's metadata names the code that decodes it, and one such codec is pickle, which runs
whatever it is given. So a codec that is not listed here is refused, and never looked up.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from robomix.base.errors import require_extra
from robomix.storage import Json

_COMPRESSORS = ("blosc", "zstd", "lz4", "bz2", "lzma")
_FILTERS = ("delta", "shuffle", "quantize", "fixedscaleoffset", "bitround", "packbits")
_CHECKSUMS = ("crc32", "adler32", "fletcher32")
_TEXTS = ("vlen-utf8", "vlen-bytes")
_IMAGES = tuple(f"imagecodecs_{name}" for name in ("jpegxl", "jpeg2k", "jpeg", "png", "webp"))
# A window's size that takes a zlib header or a gzip one.
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def decode(
    data: Any, codecs: Sequence[Json], shape: Sequence[int], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """Decode one chunk's bytes to an array of the given `shape` and `dtype`.

    `codecs` are in the order in which they were applied when writing, each with its `id` and its
    settings. Raises a `ValueError` for an unsupported codec. Damaged data raises the codec's error.
    """
    # Filters may widen the values, and a text has no fixed size.
    max_bytes = 2**30 if dtype.kind == "O" else 8 * math.prod(shape) * dtype.itemsize + 1024
    order = list(range(len(shape)))
    for codec in reversed(codecs):
        if codec["id"] == "bytes":
            dtype = dtype.newbyteorder(">" if codec.get("endian") == "big" else "<")
        elif codec["id"] == "transpose":
            order = [codec["order"][axis] for axis in order]
        else:
            data = _decode_one(data, codec, max_bytes)
    if dtype.kind != "O":
        data = np.frombuffer(
            np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data, dtype
        )
    elif not isinstance(data, np.ndarray) or data.dtype.kind != "O":
        raise ValueError("it holds Python objects that are not text")
    return data.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _decode_one(data: Any, codec: Json, max_bytes: int) -> Any:
    name = codec["id"]
    if name in ("zlib", "gzip"):
        inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
        data = inflater.decompress(data, max_bytes)
        if not inflater.eof:
            raise ValueError("it is cut short, or larger than a chunk")
        return data
    if name == "crc32c":
        data = bytes(data)
        if google_crc32c.value(data[:-4]) != int.from_bytes(data[-4:], "little"):
            raise ValueError("it fails its checksum")
        return data[:-4]
    if name in _IMAGES:
        require_extra("zarr", "imagecodecs")
        import imagecodecs

        return getattr(imagecodecs, f"{name.removeprefix('imagecodecs_')}_decode")(data)
    if name not in (*_COMPRESSORS, *_FILTERS, *_CHECKSUMS, *_TEXTS):
        raise ValueError(f"robomix does not support its codec {name!r:.40}")
    require_extra("zarr", "numcodecs")
    import numcodecs

    if name == "blosc":
        # Its decoder believes the header, and would read past the end of a short chunk.
        size, _, stored = np.frombuffer(bytes(data[4:16]).ljust(12, b"\xff"), "<u4")
        if stored != len(data) or size > max_bytes:
            raise ValueError("it is cut short, or larger than a chunk")
    # These keep their settings in the data, and the two formats spell them differently.
    return numcodecs.get_codec({"id": name} if name in ("blosc", "zstd") else codec).decode(data)
