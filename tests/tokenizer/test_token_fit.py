import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robomix import ConfigError, TokenError, Tokenizer
from robomix.tokenizer import corpus, quantize_block
from tests.support.tokens import library_ids, pad, plain_bpe, plain_coefficients, smooth_chunks


def assert_equals_plain_bpe(chunks, vocab_size, scale):
    tokenizer = Tokenizer.fit(chunks, vocab_size, scale)
    rows = (plain_coefficients(chunks, scale) - tokenizer.min_token).reshape(len(chunks), -1)
    letters = tokenizer.max_token - tokenizer.min_token + 1
    expected = plain_bpe(rows.tolist(), -tokenizer.min_token, letters, vocab_size)
    assert list(tokenizer._vocabulary.merges) == expected


@given(st.integers(1, 12), st.integers(1, 200), st.integers(1, 3), st.integers(0, 2**32))
def test_merges_equal_plain_bpe_on_repetitive_rows(count, length, spread, seed):
    # With one step the DCT changes nothing, so these are the coefficients themselves.
    values = np.random.default_rng(seed).integers(0, spread + 1, (count, 1, length))
    assert_equals_plain_bpe(values.astype(float), 60, 1)


def test_merges_equal_plain_bpe_on_padded_motion():
    assert_equals_plain_bpe(pad(smooth_chunks(70), 9), 220, 10)


def test_a_vocabulary_with_more_symbols_than_bitmaps_equals_plain_bpe():
    # The alphabet alone passes the number of bitmaps, and needs several bands of pair counts.
    values = np.random.default_rng(0).choice([-2100, -1, 0, 1996, 2100], (30, 1, 40))
    assert_equals_plain_bpe(values.astype(float), 4280, 1)


@pytest.mark.parametrize("threads", ["1", "2", "5"])
def test_the_result_ignores_threads_order_and_how_blocks_were_cut(threads, monkeypatch):
    chunks = smooth_chunks(700)
    expected = Tokenizer.fit(chunks, 400).fingerprint
    monkeypatch.setenv("ROBOMIX_THREADS", threads)
    monkeypatch.setattr(corpus, "_ROWS_WORTH_A_THREAD", 1)
    blocks = [quantize_block(part, 10) for part in np.split(chunks[::-1], [0, 1, 90, 333])]
    blocks = pickle.loads(pickle.dumps(blocks))
    assert Tokenizer.fit_blocks(blocks, 400, 10).fingerprint == expected


def test_counts_and_width_stand_for_repeats_and_padding():
    chunks, counts = smooth_chunks(100), np.arange(100) % 4
    block = quantize_block(chunks, 10, counts, width=11)
    spelled_out = Tokenizer.fit(pad(np.repeat(chunks, counts, axis=0), 11), 300)
    assert Tokenizer.fit_blocks([block], 300, 10).fingerprint == spelled_out.fingerprint


def test_a_block_holds_neither_zero_runs_nor_repeats():
    chunks = smooth_chunks(50, steps=50)
    block = quantize_block(np.tile(chunks, (4, 1, 1)), 10, width=32)
    assert block.counts.tolist() == [4] * 50
    assert len(block.codes) < 50 * 50 * 32 / 10


def test_arrays_lists_and_generators_give_the_same_tokenizer():
    chunks = smooth_chunks(120)

    def refilled():
        buffer = np.empty((20, 4))
        for buffer[:] in chunks:
            yield buffer

    forms = [chunks, list(chunks), chunks.tolist(), refilled(), iter(np.split(chunks, 3))]
    assert len({Tokenizer.fit(form, 250).fingerprint for form in forms}) == 1


def test_the_alphabet_covers_the_data_and_every_chunk_within_one():
    arrays = [np.zeros((50, 2)), np.full((4, 3), 10.0)]
    tight = Tokenizer.fit(arrays, 300)
    assert (tight.min_token, tight.max_token) == (-71, 200)
    # With ids to spare, each end gains half its size, or a fortieth of those ids.
    roomy = Tokenizer.fit(arrays, 2048)
    assert (roomy.min_token, roomy.max_token) == (-71 - 35, 200 + 44)


def test_too_small_a_vocabulary_states_a_size_that_works():
    chunks = np.stack([np.full((50, 7), 20.0), np.full((50, 7), -20.0)])
    with pytest.raises(ConfigError, match="vocab_size 1024 is too small") as error:
        Tokenizer.fit(chunks, 1024)
    needed = int(re.search(r"at least (\d+)", str(error.value))[1])
    tokenizer = Tokenizer.fit(chunks, needed)
    np.testing.assert_allclose(tokenizer.decode(tokenizer.encode(chunks)), chunks, atol=0.01)
    with pytest.raises(ConfigError):
        Tokenizer.fit(chunks, needed - 1)


def test_padding_does_not_spend_the_vocabulary_on_zeros():
    tokenizer = Tokenizer.fit(pad(smooth_chunks(1000, 50, 7), 32), 1024)
    zero = {chr(-tokenizer.min_token)}
    assert sum(set(token) == zero for token in tokenizer._vocabulary.tokens) < 100


def test_unused_ids_have_no_length_and_do_not_decode(tmp_path):
    chunks = smooth_chunks(3)
    tokenizer = Tokenizer.fit(chunks, 2048)
    tokenizer.save(tmp_path)
    assert tokenizer.vocab_size == len(tokenizer.token_lengths) == 2048
    assert tokenizer.token_lengths[-1] == 0
    assert Tokenizer.load(tmp_path).encode(chunks) == library_ids(tmp_path, chunks)
    with pytest.raises(TokenError, match="outside the vocabulary"):
        tokenizer.decode([[*tokenizer.encode(chunks)[0], 2047]], 20, 4)


def test_nan_is_placed_within_the_whole_input():
    chunks = smooth_chunks(9)
    chunks[7, 3, 2] = np.nan
    with pytest.raises(TokenError, match="Chunk 7 holds NaN at step 3, dimension 2"):
        Tokenizer.fit(np.split(chunks, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arrays": []}, "no chunks"),
        ({"arrays": np.zeros((0, 5, 2))}, "no chunks"),
        ({"arrays": np.full((50, 2), 790.0)}, "Normalize the actions"),
        ({"arrays": np.full((50, 2), 1e300)}, "Normalize the actions"),
        ({"vocab_size": 10**6}, "vocab_size must be"),
        ({"scale": 0}, "scale must be"),
        ({"scale": float("nan")}, "scale must be"),
        ({"scale": "10"}, "scale must be"),
        ({"encoding": "shrot"}, "Did you mean 'short'"),
    ],
)
def test_a_wrong_call_is_explained(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Tokenizer.fit(**{"arrays": smooth_chunks(5), **arguments})


def test_blocks_must_have_fitting_counts_and_scale():
    with pytest.raises(ConfigError, match="one for each chunk"):
        quantize_block(smooth_chunks(3), 10, [1, -1, 1])
    with pytest.raises(ConfigError, match="scale 20, not at 10"):
        Tokenizer.fit_blocks([quantize_block(smooth_chunks(3), 20)], 512, 10)
