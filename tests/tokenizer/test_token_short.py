import numpy as np
import pytest
import tokenizers
from scipy.fft import dct

from robomix import TokenError, Tokenizer
from robomix.tokenizer.short import ERROR_WEIGHT, SETTLED, SETTLED_AT_ZERO
from tests.support.tokens import pad, smooth_chunks


@pytest.fixture(scope="module")
def short():
    return Tokenizer.fit(smooth_chunks(1500), 800, 12, encoding="short")


def scaled(chunks):
    return dct(chunks, axis=1, norm="ortho").reshape(len(chunks), -1) * 12


def plain_search(exact, tokens):
    """The same search with no trie and no stretches: try each token at each position."""
    nearest = np.rint(exact)
    free = abs(exact - nearest) > np.where(nearest, SETTLED, SETTLED_AT_ZERO)
    other = np.where(free, nearest + np.sign(exact - nearest), nearest)
    best = np.array([0.0] + [np.inf] * len(exact))
    for start in range(len(exact)):
        if best[start] >= best[start + 1 :].min():
            continue
        for values in (token for token in tokens if start + len(token) <= len(exact)):
            span = slice(start, start + len(values))
            if ((values == nearest[span]) | (values == other[span])).all():
                extra = ((values - exact[span]) ** 2 - (nearest[span] - exact[span]) ** 2).sum()
                best[span.stop] = min(best[span.stop], best[start] + 1 + ERROR_WEIGHT * extra)
    return best[-1] + ERROR_WEIGHT * ((nearest - exact) ** 2).sum()


def test_the_cost_equals_that_of_a_plain_search(short):
    chunks = smooth_chunks(8, seed=3)
    tokens = [short._vocabulary.coefficients(token) for token in range(800)]
    ids = short.encode(chunks)
    errors = (scaled(short.decode(ids, 20, 4) - chunks) ** 2).sum(axis=1)
    costs = [len(row) + ERROR_WEIGHT * error for row, error in zip(ids, errors, strict=True)]
    assert costs == pytest.approx([plain_search(exact, tokens) for exact in scaled(chunks)])


def test_it_needs_fewer_tokens_for_no_more_error(short):
    chunks = smooth_chunks(200, seed=9)

    def judge(tokenizer):
        ids = tokenizer.encode(chunks)
        return sum(map(len, ids)), np.mean((tokenizer.decode(ids, 20, 4) - chunks) ** 2)

    tokens, error = judge(short)
    nearest_tokens, nearest_error = judge(Tokenizer.fit(smooth_chunks(1500), 800, 9.5))
    assert error <= nearest_error
    assert tokens < 0.95 * nearest_tokens


def test_no_coefficient_moves_a_whole_step_and_padding_stays_zero(short):
    chunks = np.random.default_rng(0).uniform(-1, 1, (30, 20, 4))
    packed = short.encode_packed(chunks, clip=False, width=9)
    decoded = short.decode_packed(packed, 20, 9)
    assert np.abs(scaled(decoded - pad(chunks, 9))).max() <= 1 - SETTLED + 1e-9
    assert not decoded[:, :, 4:].any()
    assert packed.tolist() == [short.encode(chunk)[0] for chunk in pad(chunks, 9)]


def test_the_folder_remembers_the_encoding_and_any_decoder_reads_the_ids(short, tmp_path):
    short.save(tmp_path)
    chunks = smooth_chunks(20, seed=4)
    ids = Tokenizer.load(tmp_path).encode(chunks)
    assert ids == short.encode(chunks)
    texts = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).decode_batch(ids)
    values = [[ord(letter) + short.min_token for letter in text] for text in texts]
    np.testing.assert_allclose(values, scaled(short.decode(ids, 20, 4)), atol=1e-9)


def test_the_alphabet_binds_as_it_does_for_nearest_rounding(short):
    with pytest.raises(TokenError, match="outside the alphabet"):
        short.encode(np.full((20, 4), 5.0))
    packed = short.encode_packed(np.full((20, 4), 5.0), clip=True)
    assert packed.clipped.tolist() == [4]
    assert scaled(short.decode_packed(packed, 20, 4))[0, 0] == pytest.approx(short.max_token)
