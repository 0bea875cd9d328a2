"""Use a saved tokenizer as FAST's consumers do, in an environment that need not hold robomix.

As a script: `auto_processor.py FOLDER CHUNKS.npy RESAVED`, which prints its findings as JSON.
"""

import importlib.util
import json
import os
import subprocess
import sys
import warnings

import numpy as np


def check_saved_processor(python, work):
    """Save a tokenizer under `work`, use it with `python`, and return transformers' version."""
    from robomix import Tokenizer
    from tests.support.tokens import plain_coefficients, smooth_chunks

    chunks = smooth_chunks(200, steps=16).astype(np.float32)
    # Every letter of the alphabet, among them the space and the newline, and ties between them.
    chunks[:161, :, 0] = np.linspace(-1, 1, 161)[:, None]
    tokenizer = Tokenizer.fit(chunks, vocab_size=400)
    tokenizer.save(work / "saved")
    np.save(work / "chunks.npy", chunks)
    done = subprocess.run(
        [python, "-P", __file__, work / "saved", work / "chunks.npy", work / "resaved"],
        env={**os.environ, "HF_HOME": str(work / "home"), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])

    ids = tokenizer.encode(chunks)
    assert seen["ids"] == seen["resaved_ids"] == ids
    assert seen["tensor_ids"] in (None, ids)
    np.testing.assert_allclose(seen["decoded"], tokenizer.decode(ids, 16, 4), atol=1e-12)
    assert seen["coefficients"] == plain_coefficients(chunks, 10).reshape(200, -1).tolist()
    assert seen["settings"] == [10, tokenizer.min_token, 400]
    assert seen["refused"] == [True, True, True]
    assert seen["clipped_ids"] == tokenizer.encode_packed(chunks[:1] * 9, clip=True).tolist()
    assert "Clipped" in seen["warning"]
    assert Tokenizer.load(work / "resaved").fingerprint == tokenizer.fingerprint
    return seen["version"]


def _refuses(call, argument):
    try:
        call(argument)
    except ValueError:
        return True
    return False


def _use(folder, chunks_file, resaved):
    sys.modules["robomix"] = None
    import transformers

    chunks = np.load(chunks_file)
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    ids = processor(chunks)
    texts = [processor.bpe_tokenizer.decode(row) for row in ids]
    tensor_ids = None
    if importlib.util.find_spec("torch"):
        import torch

        tensor_ids = processor(torch.from_numpy(chunks).requires_grad_())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        clipped_ids = processor(chunks[0] * 9)
    processor.save_pretrained(resaved)
    again = transformers.AutoProcessor.from_pretrained(resaved, trust_remote_code=True)
    return {
        "version": transformers.__version__,
        "ids": ids,
        "tensor_ids": tensor_ids,
        "resaved_ids": again(chunks),
        "decoded": processor.decode(ids).tolist(),
        "coefficients": [[ord(c) + processor.min_token for c in text] for text in texts],
        "settings": [again.scale, again.min_token, again.vocab_size],
        "refused": [
            _refuses(processor.decode, [ids[0][:-1]]),
            _refuses(processor.decode, [[*ids[0], 400]]),
            _refuses(processor, chunks * np.nan),
        ],
        "clipped_ids": clipped_ids,
        "warning": str(caught[0].message),
    }


if __name__ == "__main__":
    print(json.dumps(_use(*sys.argv[1:])))
