import pytest

from robomix import DataError
from robomix.storage import reader_of

READERS = {1: "old", 2: "new"}


def test_each_version_keeps_its_reader():
    assert [reader_of(version, READERS, "It") for version in (1, 2)] == ["old", "new"]


@pytest.mark.parametrize("version", [3, 0, None, "1", True, [1]])
def test_any_other_version_is_refused_with_those_that_are_read(version):
    with pytest.raises(DataError, match=r"It has format version .* reads versions 1, 2\. Upgrade"):
        reader_of(version, READERS, "It")
