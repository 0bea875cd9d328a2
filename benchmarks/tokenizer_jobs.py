"""The parts of the tokenizer's benchmark that need a process of their own, for its peak memory,
its cold start or another environment. Each takes a work folder and prints its result as JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import median_seconds


def _corpus(work, count):
    from benchmarks.corpus import Chunks, extended

    real = Chunks(np.load(work / "train.npy"), np.load(work / "widths.npy"))
    return extended(real, int(count))


def _in_memory(work, count):
    chunks = np.empty((int(count), 50, 32), np.float32)
    start = 0
    for block in _corpus(work, count):
        chunks[start : start + len(block)] = block
        start += len(block)
    return chunks


def fit_reference(work, count):
    from benchmarks.reference import Reference

    chunks = _in_memory(work, count)
    return median_seconds(lambda: Reference.fit(chunks), repeats=1)


def fit_ours(work, count):
    from robomix import Tokenizer

    chunks = _in_memory(work, count)
    Tokenizer.fit(chunks[:100])
    return median_seconds(lambda: Tokenizer.fit(chunks))


def fit_streamed(work, count, repeats):
    """On one thread, so that the time spent generating the chunks can be left out exactly."""
    from robomix import Tokenizer

    def once(count):
        blocks, generating = _corpus(work, count), []

        def timed():
            start = time.perf_counter()
            for block in blocks:
                generating.append(time.perf_counter() - start)
                yield block
                start = time.perf_counter()

        return median_seconds(lambda: Tokenizer.fit(timed()), repeats=1) - sum(generating)

    once(100)
    return float(np.median([once(count) for _ in range(int(repeats))]))


def first_use(work):
    from robomix import Tokenizer

    chunks = np.load(work / "held_out.npy")[:200]
    tokenizer = Tokenizer.fit(chunks)
    return len(tokenizer.decode(tokenizer.encode(chunks), 50, 32))


def encode_on_tokenizers_1(work, min_token):
    import tokenizers

    from benchmarks.reference import Reference

    bpe = tokenizers.Tokenizer.from_file(str(work / "reference.json")).compile()
    reference, chunks = Reference(bpe, 10, int(min_token)), np.load(work / "held_out.npy")
    return {
        "version": tokenizers.__version__,
        "tokens": sum(map(len, reference.encode(chunks))),
        "published": median_seconds(lambda: reference.encode(chunks), repeats=5),
        "tuned": median_seconds(lambda: reference.encode_tuned(chunks), repeats=5),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])))
