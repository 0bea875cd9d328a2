"""The `kind`, `dataset` and `episode` of errors."""

import pickle

import pytest

from robomix import ConfigError, DataError
from robomix.errors import named, naming


def attributes(error):
    return error.kind, error.dataset, error.episode


@pytest.mark.parametrize("message", ["It is broken.", "arm: It is broken."])
def test_naming_sets_the_dataset_and_names_it_once(message):
    with pytest.raises(DataError) as raised, naming("arm"), naming("arm", episode=3):
        raise DataError(message, kind="not_finite")
    assert str(raised.value) == "arm: It is broken."
    assert attributes(raised.value) == ("not_finite", "arm", 3)


def test_a_place_starts_the_message_but_is_not_the_dataset():
    error = named("arm", DataError("It is broken.", episode=0), episode=5, place="arm, wrist")
    assert str(error) == "arm, wrist: It is broken."
    assert attributes(error) == (None, "arm", 0)


def test_the_attributes_survive_pickling():
    error = named("arm", ConfigError("It is wrong.", kind="too_large", episode=2))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (ConfigError, "arm: It is wrong.")
    assert attributes(copy) == ("too_large", "arm", 2)
