"""Bounds on what users type, far above real use, so that a mistake is refused at once."""

from numbers import Integral

from robomix.errors import ConfigError

MIXTURE_BYTES = 64 * 2**20
REF_DEPTH = 32
NESTING_DEPTH = 64
EXPANDED_VALUES = 5_000_000
ENTRIES = 100_000
CHUNK_SIZE = 4096
ACTION_DIM = 4096
HISTORY = 1024
VOCAB_SIZE = 32_768
TOTAL_CHUNKS = 1_000_000_000
SEED = 2**63 - 1


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, or raise a `ConfigError` unless it is one from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ConfigError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)
