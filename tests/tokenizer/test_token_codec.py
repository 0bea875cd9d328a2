import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.fft import dct, idct

from robomix import RobomixWarning, TokenError, Tokenizer
from robomix.tokenizer import Packed
from tests.support.tokens import library_ids, pad, plain_coefficients, smooth_chunks

unit_chunks = arrays(
    float,
    st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 9)),
    elements=st.floats(-1, 1),
)


@given(chunks=unit_chunks)
def test_every_chunk_within_one_comes_back_within_the_rounding_bound(tokenizer, chunks):
    decoded = tokenizer.decode(tokenizer.encode(chunks), *chunks.shape[1:])
    assert np.abs(dct(decoded - chunks, axis=1, norm="ortho")).max() <= 0.05 + 1e-9


@given(chunks=unit_chunks)
def test_ids_equal_the_tokenizers_librarys_on_any_chunk(tokenizer, saved, chunks):
    assert tokenizer.encode(chunks) == library_ids(saved, chunks)


@pytest.mark.parametrize(("dims", "width"), [(4, 4), (7, 7), (7, 32), (40, 41), (1, 700)])
def test_ids_equal_the_tokenizers_librarys_on_motion(tokenizer, saved, dims, width):
    chunks = smooth_chunks(40, dims=dims, seed=5).astype(np.float32)
    expected = library_ids(saved, pad(chunks, width))
    assert tokenizer.encode(pad(chunks, width)) == expected
    assert tokenizer.encode_packed(chunks, clip=False, width=width).tolist() == expected


def test_ids_equal_the_tokenizers_librarys_on_runs_of_one_value(tmp_path):
    chunks = (np.random.default_rng(0).random((60, 1, 300)) < 0.9).astype(float)
    tokenizer = Tokenizer.fit(chunks[:30], 80, 1)
    tokenizer.save(tmp_path)
    assert tokenizer.encode(chunks) == library_ids(tmp_path, chunks)


def test_a_large_batch_on_threads_equals_its_parts(tokenizer, monkeypatch):
    monkeypatch.setenv("ROBOMIX_THREADS", "3")
    chunks = pad(smooth_chunks(1200), 100)
    ids = tokenizer.encode(chunks)
    assert ids == [row for part in np.split(chunks, 24) for row in tokenizer.encode(part)]
    expected = idct(plain_coefficients(chunks, 10) / 10, axis=1, norm="ortho")
    np.testing.assert_allclose(tokenizer.decode(ids, 20, 100), expected, atol=1e-12)
    chunks[1111, 0, 0] = np.inf
    with pytest.raises(TokenError, match="Chunk 1111 holds inf"):
        tokenizer.encode(chunks)


def test_any_layout_of_the_same_numbers_gives_the_same_ids(tokenizer):
    chunks = smooth_chunks(4)
    frozen = np.frombuffer(chunks.tobytes()).reshape(chunks.shape)
    for form in (np.asfortranarray(chunks), frozen, chunks.astype(">f8"), chunks.tolist()):
        assert tokenizer.encode(form) == tokenizer.encode(chunks)
    assert tokenizer.encode(chunks[0]) == tokenizer.encode(chunks)[:1]
    assert tokenizer.encode(chunks[:0]) == []
    assert tokenizer.decode([]).shape == (0, 50, 7)


def test_tensors_go_in_as_arrays_do(tokenizer):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(smooth_chunks(3), dtype=torch.bfloat16, requires_grad=True)
    ids = tokenizer.encode(tensor)
    assert ids == tokenizer.encode(tensor.detach().float().numpy())
    for form in ([torch.tensor(ids[0])], torch.tensor(ids[:1]), np.array(ids[0]), ids[0]):
        np.testing.assert_array_equal(
            tokenizer.decode(form, 20, 4), tokenizer.decode(ids[:1], 20, 4)
        )


@pytest.mark.parametrize("value", [790, -790, 1e300])
def test_a_coefficient_outside_the_alphabet_raises_or_is_clipped_and_counted(tokenizer, value):
    chunks = np.zeros((3, 50, 4))
    chunks[1, :, 2] = value
    with pytest.raises(TokenError, match=r"Chunk 1, dimension 2, frequency 0: .* \(-57 to 57\)"):
        tokenizer.encode(chunks)
    packed = tokenizer.encode_packed(chunks, clip=True)
    assert (packed.clipped > 0).tolist() == [False, True, False]
    mean = tokenizer.decode_packed(packed, 50, 4)[1, :, 2].mean()
    assert mean == pytest.approx(np.sign(value) * 5.7 / 50**0.5)


def test_nan_is_never_clipped(tokenizer):
    with pytest.raises(TokenError, match="NaN"):
        tokenizer.encode_packed(np.full((5, 2), np.nan), clip=True)


@pytest.mark.parametrize(
    "wrong", [np.zeros(5), np.zeros((2, 0)), [[1, 2], [3]], "text", None, np.zeros((2, 2), complex)]
)
def test_what_is_no_chunk_is_refused(tokenizer, wrong):
    with pytest.raises(TokenError, match="Actions must"):
        tokenizer.encode(wrong)


@pytest.mark.parametrize(
    "damage",
    [lambda i: i[:-1], lambda i: [*i, 3], lambda i: [-1, *i], lambda i: [*i, 600], lambda i: []],
)
def test_damaged_ids_name_their_sample_and_are_repaired_only_on_request(tokenizer, damage):
    ids = tokenizer.encode(smooth_chunks(3, 10, 7))
    intact = tokenizer.decode(ids, 10, 7)
    ids[1] = damage(ids[1])
    with pytest.raises(TokenError, match=r"1 of 3 samples .* sample 1 has"):
        tokenizer.decode(ids, 10, 7)
    with pytest.warns(RobomixWarning, match=r"sample 1 has .* Repaired"):
        repaired = tokenizer.decode(ids, 10, 7, repair=True)
    np.testing.assert_array_equal(repaired[::2], intact[::2])
    np.testing.assert_allclose(repaired[1], intact[1] if ids[1] else 0, atol=0.2)


@given(ids=st.lists(st.integers(-3, 603), max_size=5))
def test_ids_decode_exactly_when_their_lengths_add_up_to_a_chunk(tokenizer, ids):
    known = all(0 <= token < 600 for token in ids)
    if known and tokenizer.token_lengths[ids].sum() == 6:
        assert tokenizer.decode([ids], 3, 2).shape == (1, 3, 2)
    else:
        with pytest.raises(TokenError):
            tokenizer.decode([ids], 3, 2)


@pytest.mark.parametrize("wrong", [[[1.5]], [["a"]], [[2**70]], None, 5, [[1], 2], [[[1]]]])
def test_what_is_no_id_is_refused(tokenizer, wrong):
    with pytest.raises(TokenError, match="whole numbers"):
        tokenizer.decode(wrong, 1, 1)


def test_padding_packed_ids_masks_and_cuts():
    packed = Packed.from_lists([[5, 6, 7], [], [8]])
    tokens, mask = packed.padded()
    assert tokens.tolist() == [[5, 6, 7], [0, 0, 0], [8, 0, 0]]
    assert mask.sum(axis=1).tolist() == packed.lengths.tolist() == [3, 0, 1]
    assert packed.padded(2)[0].tolist() == [[5, 6], [0, 0], [8, 0]]
    assert packed[1:].tolist() == [[], [8]]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_tokenizer_works_from_threads_and_forked_processes(tokenizer):
    batches = np.split(smooth_chunks(80), 8)
    expected = list(map(tokenizer.encode, batches))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(pickle.loads(pickle.dumps(tokenizer)).encode, batches)) == expected
    with multiprocessing.get_context("fork").Pool(2) as processes:
        assert processes.map(tokenizer.encode, batches) == expected
