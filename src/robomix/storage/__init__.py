"""Where bytes live: atomic writes, caches, versioned documents and the Hugging Face Hub."""

from robomix.storage import atomic, hub
from robomix.storage.caches import (
    bounded_cache,
    cache_dir,
    has_stamp,
    mapped,
    require_stamp,
    stamp,
    writing_cache,
)
from robomix.storage.documents import Json, digest, read_json_object, reader_of

__all__ = [
    "Json",
    "atomic",
    "bounded_cache",
    "cache_dir",
    "digest",
    "has_stamp",
    "hub",
    "mapped",
    "read_json_object",
    "reader_of",
    "require_stamp",
    "stamp",
    "writing_cache",
]
