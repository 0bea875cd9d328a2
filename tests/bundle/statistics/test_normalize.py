import numpy as np
import pytest

from robomix import ConfigError
from robomix.bundle.statistics import Summary
from robomix.bundle.statistics.compute import moments_of
from robomix.bundle.statistics.quantiles import sorted_quantiles
from robomix.transforms import MODES, Normalizer, normalization_mode

# An ordinary dimension, a constant one, and one that is constant except in 0.5% of the frames.
VALUES = np.column_stack([np.linspace(-30, 70, 1000), np.full(1000, 0.1), np.arange(1000) < 5])
STATS = Summary.of(moments_of(VALUES), sorted_quantiles(VALUES))


@pytest.mark.parametrize(
    ("mode", "low", "high"),
    [
        ("quantile", STATS.q01, STATS.q99),
        ("min_max", STATS.min, STATS.max),
        ("mean_std", STATS.mean - STATS.std, STATS.mean + STATS.std),
    ],
)
def test_each_mode_maps_its_range_to_plus_and_minus_one(mode, low, high):
    assert Normalizer.of(STATS, mode).normalize([low, high])[:, 0] == pytest.approx([-1, 1])


@pytest.mark.parametrize("mode", MODES)
def test_flat_dimensions_stay_bounded_and_invert(mode):
    normalizer = Normalizer.of(STATS, mode)
    normalized = normalizer.normalize(VALUES)
    assert (normalized[:, 1] == 0).all()
    assert np.abs(normalized).max() <= MODES[mode] + 1e-9
    np.testing.assert_allclose(normalizer.unnormalize(normalized), VALUES, atol=1e-12)
    assert normalizer.unnormalize([0, 0.7, 0])[1] == 0.1
    assert normalizer.constant == (1,)


def test_a_nearly_constant_dimension_is_reported():
    assert Normalizer.of(STATS, "quantile").nearly_constant == (2,)


def test_modes_are_understood_as_other_tools_spell_them():
    spelled = ["QUANTILES", "min-max", "MEAN_STD"]
    assert [normalization_mode(text) for text in spelled] == list(MODES)
    with pytest.raises(ConfigError, match="Did you mean 'quantile'"):
        normalization_mode("quantil")
