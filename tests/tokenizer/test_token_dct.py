import numpy as np
import pytest
from scipy.fft import idct

from robomix.tokenizer import dct
from tests.support.tokens import pad, plain_coefficients, smooth_chunks


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("steps", [1, 2, 3, 10, 16, 37, 50, 251, 300])
def test_coefficients_equal_scipys_in_the_inputs_precision(steps, dtype):
    chunks = pad(smooth_chunks(60, steps, 5), 9).astype(dtype)
    for scale in (10, 12.3, 3000):
        np.testing.assert_array_equal(
            dct.quantize(chunks, scale), plain_coefficients(chunks, scale)
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("steps", [1, 4, 16, 25, 50, 100])
def test_ties_round_as_scipy_rounds_them_in_any_batch(steps, dtype):
    halves = np.random.default_rng(0).integers(-40, 40, (100, steps, 3)) / 2
    halves[:50, 1:] = 0
    chunks = idct(halves / 10, axis=1, norm="ortho").astype(dtype)
    expected = plain_coefficients(chunks, 10)
    np.testing.assert_array_equal(dct.quantize(chunks, 10), expected)
    np.testing.assert_array_equal([dct.quantize(chunk[None], 10)[0] for chunk in chunks], expected)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (50, 7), (33, 65), (300, 2)])
def test_restoring_equals_scipys_inverse(shape):
    rng = np.random.default_rng(0)
    values = (rng.integers(-70, 70, (9, *shape)) * (rng.random((9, *shape)) < 0.3)).astype(np.int32)
    out = np.full(values.shape, np.nan)
    dct.restore(values, 12.5, out)
    np.testing.assert_allclose(out, idct(values / 12.5, axis=1, norm="ortho"), atol=1e-11)
