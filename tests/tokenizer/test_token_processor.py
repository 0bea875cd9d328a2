import numpy as np
import pytest

from robomix import ConfigError, FastProcessor, RobomixWarning, TokenError
from tests.support.tokens import plain_coefficients, smooth_chunks


@pytest.fixture
def processor(saved):
    return FastProcessor.from_pretrained(saved, trust_remote_code=True)


def test_it_gives_the_tokenizers_ids_and_decodes_to_the_last_shape(processor, tokenizer):
    chunks = smooth_chunks(5)
    with pytest.raises(ConfigError, match="time_horizon and action_dim"):
        processor.decode([[1]])
    ids = processor(chunks)
    assert ids == tokenizer.encode(chunks)
    np.testing.assert_array_equal(processor.decode(ids), tokenizer.decode(ids, 20, 4))
    assert processor.decode(ids, time_horizon=40, action_dim=2).shape == (5, 40, 2)
    assert (processor.time_horizon, processor.action_dim) == (40, 2)


def test_consumers_can_read_coefficients_through_bpe_tokenizer(processor):
    chunks = smooth_chunks(1)
    text = processor.bpe_tokenizer.decode(np.array(processor(chunks)[0]))
    values = [ord(letter) + processor.min_token for letter in text]
    assert values == plain_coefficients(chunks, processor.scale).ravel().tolist()
    with pytest.raises(TokenError):
        processor.bpe_tokenizer.decode([processor.vocab_size])


def test_clipping_warns_and_bad_ids_never_become_zeros(processor):
    with pytest.warns(RobomixWarning, match="Clipped 4 coefficients"):
        ids = processor(np.full((20, 4), 3.0))
    with pytest.raises(TokenError):
        processor.decode([ids[0][:-1]])


def test_a_fitted_processor_keeps_its_shape_through_saving(tmp_path):
    chunks = list(smooth_chunks(50))
    fitted = FastProcessor.fit(chunks, scale=20, vocab_size=300, time_horizon=20, action_dim=4)
    fitted.save_pretrained(tmp_path)
    loaded = FastProcessor.from_pretrained(tmp_path)
    assert (loaded.scale, loaded.vocab_size) == (20, 300)
    np.testing.assert_allclose(loaded.decode(fitted(chunks)), chunks, atol=0.07)
