"""The FAST folder: what transformers' AutoProcessor loads, and what we read as plain data."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

from robomix import limits
from robomix.errors import ConfigError, DataError, nearest
from robomix.storage import atomic, hub
from robomix.tokenizer import bpe_json
from robomix.tokenizer.arrays import check_scale, check_shape
from robomix.tokenizer.bytelevel import CHARACTERS
from robomix.tokenizer.vocabulary import Vocabulary

FORMAT_VERSION = 1
ENCODINGS = ("nearest", "short")

_CONFIG = "processor_config.json"
_MODULE = "processing_action_tokenizer.py"
# Transformers 4 keeps the tokenizer's files at the root, and transformers 5 in a subfolder.
_MODELS = ("tokenizer.json", "bpe_tokenizer/tokenizer.json")
_PROCESSOR = {
    "auto_map": {"AutoProcessor": "processing_action_tokenizer.UniversalActionProcessor"},
    "processor_class": "UniversalActionProcessor",
}
_LARGEST_FILE = 256 * 2**20
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Contents:
    """All that a folder says."""

    vocabulary: Vocabulary
    scale: float
    encoding: str
    time_horizon: int | None = None  # the shape that a FAST processor decodes to by default
    action_dim: int | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that decides the ids."""
        words = self.vocabulary
        settings = [words.byte_level, words.min_token, self.scale, self.encoding]
        return hashlib.sha256(
            json.dumps([settings, words.tokens, words.merges]).encode()
        ).hexdigest()


def check_encoding(encoding: object) -> str:
    """`encoding`, if it is one of `ENCODINGS`."""
    if encoding not in ENCODINGS:
        raise ConfigError(f"Unknown encoding {encoding!r}. {nearest(str(encoding), ENCODINGS)}")
    return str(encoding)


def write(folder: Path, contents: Contents) -> None:
    """Replace the tokenizer's files in `folder`, all or none. Other files stay."""
    model = json.dumps(bpe_json.describe(contents.vocabulary), ensure_ascii=False)
    module = resources.files("robomix.tokenizer") / "template" / _MODULE
    model_config = {
        **_PROCESSOR,
        "tokenizer_class": "PreTrainedTokenizerFast",
        # The clean-up would delete the coefficient whose character is a space.
        "clean_up_tokenization_spaces": False,
    }
    try:
        with atomic.new_contents(folder.expanduser()) as scratch:
            atomic.write_json(scratch / _CONFIG, _processor_config(contents))
            atomic.write_text(scratch / _MODULE, module.read_text("utf-8"))
            for path in (scratch / name for name in _MODELS):
                atomic.write_text(path, model)
                atomic.write_json(path.with_name("tokenizer_config.json"), model_config)
                atomic.write_json(path.with_name("special_tokens_map.json"), {})
    except OSError as error:
        raise ConfigError(f"Cannot save the tokenizer in {folder}: {error}") from error


def read(source: str | PathLike[str]) -> Contents:
    """Read the data files of a folder or Hub repository. Damage of any kind is a `DataError`."""
    folder = _locate(source)
    atomic.settle(folder)
    if not (folder / _CONFIG).is_file():
        inner = folder / "tokenizer"
        advice = f"Did you mean {inner}?" if inner.is_dir() else "Is it a FAST tokenizer's folder?"
        raise DataError(f"{folder} has no {_CONFIG}. {advice}")
    path = folder / _CONFIG
    try:
        config = _read_object(path)
        ours = _our_section(config)
        min_token = limits.whole_number("min_token", config.get("min_token"), 1 - CHARACTERS, 0)
        size = limits.whole_number("vocab_size", config.get("vocab_size", 1), 1, limits.VOCAB_SIZE)
        scale, encoding = check_scale(config.get("scale")), check_encoding(ours["encoding"])
        shape = config.get("time_horizon"), config.get("action_dim")
        check_shape(*(1 if side is None else side for side in shape))
        path = next(
            (folder / name for name in _MODELS if (folder / name).exists()), folder / _MODELS[0]
        )
        contents = Contents(
            bpe_json.parse(_read_object(path), min_token, size), scale, encoding, *shape
        )
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"Cannot use {path}: {error}") from error
    if ours.get("fingerprint", contents.fingerprint) != contents.fingerprint:
        raise DataError(
            f"The files in {folder} do not match their fingerprint: they were damaged, edited or "
            "mixed with another tokenizer's. Copy the folder again, or fit again."
        )
    return contents


def _processor_config(contents: Contents) -> dict[str, object]:
    return {
        **_PROCESSOR,
        "scale": contents.scale,
        "min_token": contents.vocabulary.min_token,
        "max_token": int(contents.vocabulary.encodable[-1]),
        "vocab_size": len(contents.vocabulary.tokens),
        "time_horizon": contents.time_horizon,
        "action_dim": contents.action_dim,
        "robomix": {
            "format_version": FORMAT_VERSION,
            "encoding": contents.encoding,
            "fingerprint": contents.fingerprint,
        },
    }


def _our_section(config: dict[str, Any]) -> dict[str, Any]:
    ours = config.get("robomix")
    if ours is None:
        return {"encoding": "nearest"}
    if not isinstance(ours, dict):
        raise ValueError("its `robomix` entry is not an object.")
    if (version := ours.get("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version!r}, and this robomix reads version {FORMAT_VERSION}. "
            "If a newer robomix wrote it, upgrade."
        )
    return {"encoding": None, "fingerprint": None, **ours}


def _read_object(path: Path) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"it is missing, or is not a file of at most {_LARGEST_FILE >> 20} MiB.")
    value = json.loads(path.read_bytes())
    if not isinstance(value, dict):
        raise ValueError("it does not hold a JSON object.")
    return value


def _locate(source: str | PathLike[str]) -> Path:
    folder = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for an unknown user)
    if os.path.isdir(folder):  # noqa: PTH112 (Path's raises for an overlong name)
        return folder
    # `out/tokenizer` looks like a Hub id, but where `out` exists a folder was surely meant.
    if isinstance(source, str) and _HUB_ID.fullmatch(source) and not folder.parent.is_dir():
        return hub.download_model(source, _CONFIG, _MODELS)
    raise ConfigError(f"There is no tokenizer folder at {folder}.")
