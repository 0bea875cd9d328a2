"""The FAST folder: what transformers' AutoProcessor loads, and what we read as plain data.

Two files decide the ids. `processor_config.json` has the scale and the alphabet, and
`tokenizer.json` has the vocabulary in the format of the tokenizers library. The rest is there for
transformers. A folder may come from anywhere, so every value is checked before a kernel sees it.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from os import PathLike
from pathlib import Path

from robomix.base import limits
from robomix.base.errors import ConfigError, DataError, nearest
from robomix.base.properties import cached_property
from robomix.storage import Json, atomic, hub, reader_of
from robomix.tokenizer.arrays import check_scale, check_shape
from robomix.tokenizer.bytelevel import CHARACTERS, ByteVocabulary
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

_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": True,
    "use_regex": True,
}
# Any of these would change the ids, and FAST sets none.
_UNSET = ("normalizer", "added_tokens")
_UNSET_IN_MODEL = (
    "dropout",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "byte_fallback",
    "ignore_merges",
)


@dataclass(frozen=True)
class Contents:
    """Everything that a tokenizer folder stores, in any version. It fully defines a `Tokenizer`."""

    vocabulary: Vocabulary
    scale: float
    encoding: str
    time_horizon: int | None = None  # the shape that a FAST processor decodes to by default
    action_dim: int | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that decides the ids."""
        vocabulary = self.vocabulary
        settings = [vocabulary.byte_level, vocabulary.min_token, self.scale, self.encoding]
        return hashlib.sha256(
            json.dumps([settings, vocabulary.tokens, vocabulary.merges]).encode()
        ).hexdigest()


def check_encoding(encoding: object) -> str:
    """`encoding`, if it is "nearest" or "short". Anything else is a `ConfigError`."""
    if encoding not in ENCODINGS:
        raise ConfigError(f"Unknown encoding {encoding!r}. {nearest(str(encoding), ENCODINGS)}")
    return str(encoding)


def write(folder: Path, contents: Contents) -> None:
    """Replace the tokenizer's files in `folder`, all or none. Other files stay."""
    model = json.dumps(_vocabulary_json(contents.vocabulary), ensure_ascii=False)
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
        raise ConfigError(
            f"Cannot save the tokenizer in {folder}: {error.strerror or error}. "
            "Make room there, or choose a writable folder."
        ) from error


def read(source: str | PathLike[str]) -> Contents:
    """Read the data files of a folder or Hub repository. Damage of any kind is a `DataError`."""
    return atomic.read(_locate(source), (_CONFIG, *_MODELS), _read_any_version)


def _read_any_version(folder: Path) -> Contents:
    if not (folder / _CONFIG).is_file():
        inner = folder / "tokenizer"
        advice = f"Did you mean {inner}?" if inner.is_dir() else "Is it a FAST tokenizer's folder?"
        raise DataError(f"{folder} has no {_CONFIG}. {advice}")
    with _errors_naming(folder / _CONFIG):
        config = _read_object(folder / _CONFIG)
        extension = config.get("robomix")
        if not isinstance(extension, dict | None):
            raise ValueError("its `robomix` entry is not an object.")
    if extension is None:
        return _read_fast(folder, config)
    reader = reader_of(extension.get("format_version"), _READERS, f"The tokenizer {folder}")
    return reader(folder, config)


def _read_fast(folder: Path, config: Json, encoding: object = "nearest") -> Contents:
    """A folder as FAST itself saves it, which each of our versions extends."""
    with _errors_naming(folder / _CONFIG):
        min_token = limits.whole_number("min_token", config.get("min_token"), 1 - CHARACTERS, 0)
        size = limits.whole_number("vocab_size", config.get("vocab_size", 1), 1, limits.VOCAB_SIZE)
        scale, encoding = check_scale(config.get("scale")), check_encoding(encoding)
        shape = config.get("time_horizon"), config.get("action_dim")
        check_shape(*(1 if side is None else side for side in shape))
        path = folder / next((name for name in _MODELS if (folder / name).exists()), _MODELS[0])
    with _errors_naming(path):
        vocabulary = _parse_vocabulary(_read_object(path), min_token, size)
    return Contents(vocabulary, scale, encoding, *shape)


def _read_v1(folder: Path, config: Json) -> Contents:
    """Read format version 1, which adds the encoding and a fingerprint to FAST's own files."""
    contents = _read_fast(folder, config, config["robomix"].get("encoding"))
    if config["robomix"].get("fingerprint") != contents.fingerprint:
        raise DataError(
            f"The files in {folder} do not match their fingerprint: they were damaged, edited or "
            "mixed with another tokenizer's. Copy the folder again, or fit again."
        )
    return contents


_READERS = {1: _read_v1}


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"Cannot use {path}: {error}") from error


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


def _read_object(path: Path) -> Json:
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


def _vocabulary_json(vocabulary: Vocabulary) -> dict[str, object]:
    """The contents of `tokenizer.json`."""
    tokens = vocabulary.tokens
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": _BYTE_LEVEL if vocabulary.byte_level else None,
        "post_processor": None,
        "decoder": _BYTE_LEVEL if vocabulary.byte_level else {"type": "Fuse"},
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(tokens) if token},
            "merges": [[tokens[left], tokens[right]] for left, right in vocabulary.merges],
        },
    }


def _parse_vocabulary(document: Json, min_token: int, vocab_size: int) -> Vocabulary:
    """Parse `tokenizer.json`. Raises `ValueError` if our ids could differ from the library's."""
    model = document.get("model")
    if not isinstance(model, dict) or model.get("type", "BPE") != "BPE":
        raise ValueError("it holds no BPE model.")
    for holder, keys in ((document, _UNSET), (model, _UNSET_IN_MODEL)):
        for key in keys:
            if holder.get(key):
                raise ValueError(f"it sets `{key}`, which no FAST tokenizer does.")
    tokens = _tokens(model.get("vocab"), vocab_size)
    merges = _merges(model.get("merges"), model["vocab"])
    vocabulary_class = _vocabulary_class(document.get("pre_tokenizer"))
    vocabulary = vocabulary_class(tokens, merges, min_token)
    if 0 not in vocabulary.encodable:
        raise ValueError(f"with min_token {min_token}, it has no token for a coefficient of zero.")
    return vocabulary


def _vocabulary_class(splitter: object) -> type[Vocabulary]:
    if splitter is None:
        return Vocabulary
    if (
        isinstance(splitter, dict)
        and {"use_regex": True, **splitter, "trim_offsets": True} == _BYTE_LEVEL
    ):
        return ByteVocabulary
    raise ValueError("its `pre_tokenizer` is not FAST's (ByteLevel, without a prefix space).")


def _tokens(vocab: object, vocab_size: int) -> tuple[str, ...]:
    if not isinstance(vocab, dict) or not vocab:
        raise ValueError("its `vocab` is not a map from tokens to ids.")
    by_id = {
        limits.whole_number("each id", index, 0, limits.VOCAB_SIZE - 1): token
        for token, index in vocab.items()
    }
    if len(by_id) < len(vocab):
        raise ValueError("two tokens share an id.")
    if "" in vocab or max(map(ord, set("".join(vocab)))) >= CHARACTERS:
        raise ValueError(
            "a token is empty, or holds a character that does not stand for a coefficient."
        )
    return tuple(by_id.get(index, "") for index in range(max(vocab_size, max(by_id) + 1)))


def _merges(merges: object, ids: dict[str, int]) -> tuple[tuple[int, int], ...]:
    if not isinstance(merges, list):
        raise ValueError("its `merges` is not a list.")
    pairs: dict[tuple[int, int], None] = {}
    used: set[str] = set()
    for rank, merge in enumerate(merges):
        match merge.split(" ") if isinstance(merge, str) else merge:
            case [str(left), str(right)] if {left, right, left + right} <= ids.keys():
                pair = ids[left], ids[right]
            case _:
                raise ValueError(f"merge {rank} does not join two tokens into a third.")
        if pair in pairs or left + right in used:
            raise ValueError(f"merge {rank} is repeated, or comes after one that needs it.")
        pairs[pair] = None
        used |= {left, right}
    return tuple(pairs)
