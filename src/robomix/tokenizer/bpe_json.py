"""A vocabulary as the `tokenizer.json` of the tokenizers library."""

from typing import Any

from robomix import limits
from robomix.tokenizer.bytelevel import CHARACTERS, ByteVocabulary
from robomix.tokenizer.vocabulary import Vocabulary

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


def describe(vocabulary: Vocabulary) -> dict[str, object]:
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


def parse(document: dict[str, Any], min_token: int, vocab_size: int) -> Vocabulary:
    """The inverse of `describe`. Raises ValueError unless we can give exactly the library's ids."""
    model = document.get("model")
    if not isinstance(model, dict) or model.get("type", "BPE") != "BPE":
        raise ValueError("it holds no BPE model.")
    for holder, keys in ((document, _UNSET), (model, _UNSET_IN_MODEL)):
        if key := next((key for key in keys if holder.get(key)), None):
            raise ValueError(f"it sets `{key}`, which no FAST tokenizer does.")
    tokens = _tokens(model.get("vocab"), vocab_size)
    merges = _merges(model.get("merges"), model["vocab"])
    vocabulary = _kind(document.get("pre_tokenizer"))(tokens, merges, min_token)
    if 0 not in vocabulary.encodable:
        raise ValueError(f"with min_token {min_token}, it has no token for a coefficient of zero.")
    return vocabulary


def _kind(splitter: object) -> type[Vocabulary]:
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
        raise ValueError("a token is empty, or holds a character that is no coefficient.")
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
