"""openpi's models cut down for a CPU, and a local vocabulary in the place of PaliGemma's."""

import io
import os
from pathlib import Path
from unittest.mock import patch

import sentencepiece
import stand_ins
from openpi.models import gemma, gemma_fast, siglip

WORDS = 4200


def stand_in_tokenizer():
    """In the place of openpi's cache from which it reads PaliGemma's, so that it asks for none."""
    path = Path(os.environ["OPENPI_DATA_HOME"]) / "big_vision/paligemma_tokenizer.model"
    path.parent.mkdir(parents=True)
    model, words = io.BytesIO(), [f"Task: {n}, State: {n};" for n in range(256)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*words, "Action: |"]),
        model_writer=model,
        model_type="char",
        user_defined_symbols=[f"<{n}>" for n in range(4096)],
        vocab_size=WORDS,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())


def shrink():
    """Its `dummy` variant keeps a vision tower of 400 million weights, and pi0-FAST has none."""
    vision = {"width": 16, "depth": 1, "mlp_dim": 16, "num_heads": 2, "patch_size": (56, 56)}
    patch.object(siglip, "decode_variant", lambda _: vision).start()
    patch.object(gemma, "PALIGEMMA_VOCAB_SIZE", WORDS).start()
    text = gemma_fast.get_config("gemma_2b")
    text.update(width=16, depth=1, mlp_dim=16, num_heads=2, head_dim=8, vocab_size=WORDS)
    patch.object(gemma_fast, "get_config", lambda _: text).start()
    stand_ins.shrink_paligemma(WORDS)
