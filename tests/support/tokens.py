"""Chunks to tokenize, and the plain versions that the tokenizer's kernels must equal."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
from scipy.fft import dct


def smooth_chunks(count, steps=20, dims=4, seed=0):
    """Random walks within [-1, 1]."""
    rng = np.random.default_rng(seed)
    walks = np.cumsum(rng.normal(0, 0.04, (count, steps, dims)), axis=1)
    return np.clip(walks + rng.uniform(-0.8, 0.8, (count, 1, dims)), -1, 1)


def pad(chunks, width):
    return np.pad(chunks, ((0, 0), (0, 0), (0, width - chunks.shape[2])))


def plain_coefficients(chunks, scale):
    return np.around(dct(chunks, axis=1, norm="ortho") * scale).astype(int)


def library_ids(folder, chunks):
    """What FAST's recipe and the tokenizers library make of `chunks` with a saved folder."""
    import tokenizers

    config = json.loads((folder / "processor_config.json").read_text())
    bpe = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    letters = plain_coefficients(chunks, config["scale"]) - config["min_token"]
    return [bpe.encode("".join(map(chr, row.ravel()))).ids for row in letters]


def plain_merge(row, pair, new):
    merged, at = [], 0
    while at < len(row):
        found = tuple(row[at : at + 2]) == pair
        merged.append(new if found else row[at])
        at += 1 + found
    return merged


def plain_bpe(rows, zero, letters, vocab_size):
    """The merges of BPE that first doubles zeros for as long as it can, and recounts every time."""
    merges, rung = [], zero
    for new in range(letters, vocab_size):
        counts = Counter(pair for row in rows for pair in pairwise(row))
        if (rung, rung) in counts:
            pair, rung = (rung, rung), new
        elif max(counts.values(), default=0) >= 2:
            pair, rung = min(counts, key=lambda p: (-counts[p], max(p), p[0] > p[1], min(p))), None
        else:
            break
        merges.append(pair)
        rows = [plain_merge(row, pair, new) for row in rows]
    return merges


def files_of(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
