import pytest

from robomix import DataError
from robomix.storage import Migrations, reader_of

READERS = {1: "old", 2: "new"}


def test_each_version_keeps_its_reader():
    assert [reader_of(version, READERS, "It") for version in (1, 2)] == ["old", "new"]


@pytest.mark.parametrize("version", [3, 0, None, "1", True, [1]])
def test_any_other_version_is_refused_with_those_that_are_read(version):
    with pytest.raises(DataError, match=r"It has format version .* reads versions 1, 2\. Upgrade"):
        reader_of(version, READERS, "It")


MIGRATIONS = Migrations(
    {
        1: lambda stored: stored | {"steps": [*stored["steps"], "to 2"]},
        2: lambda stored: stored | {"steps": [*stored["steps"], "to 3"]},
    }
)


@pytest.mark.parametrize(("version", "steps"), [(1, ["to 2", "to 3"]), (2, ["to 3"]), (3, [])])
def test_a_document_goes_through_every_later_migration_in_order(version, steps):
    stored = {"format_version": version, "steps": []}
    assert MIGRATIONS.apply(stored, "It") == {"format_version": 3, "steps": steps}


def test_a_document_of_a_newer_version_is_not_migrated():
    with pytest.raises(DataError, match="reads versions 1, 2, 3"):
        MIGRATIONS.apply({"format_version": 4}, "It")
