import pytest

from robomix import RobomixError
from robomix.storage import CachedResult, bounded_cache
from tests.support.disks import no_room


def test_the_least_recently_used_result_goes_first_and_one_over_budget_is_not_kept():
    made = []

    @bounded_cache(budget=4, size=len)
    def get(text):
        made.append(text)
        return text

    asked = ["aa", "bb", "aa", "cc", "aa", "bb", "too long", "too long", "bb"]
    assert [get(text) for text in asked] == asked
    assert made == ["aa", "bb", "cc", "bb", "too long", "too long"]


@pytest.mark.parametrize("result", [b"", b"two\nlines"])
def test_a_cached_result_is_found_only_under_its_key_and_replaces_the_earlier(tmp_path, result):
    old, new = (CachedResult(f"{tmp_path}/folder/answer", key) for key in ("old", "new"))
    assert old.read() is old.read_json() is None
    old.write(result)
    assert (old.read(), new.read()) == (result, None)
    new.write_json({"episodes": [1, 2]})
    assert (old.read(), new.read_json()) == (None, {"episodes": [1, 2]})
    assert [path.name for path in (tmp_path / "folder").iterdir()] == ["answer"]


def test_a_cached_result_that_is_cut_or_changed_anywhere_is_missing(tmp_path):
    path = tmp_path / "answer"
    cached = CachedResult(str(path), "key")
    cached.write_json([1, 2])
    whole = path.read_bytes()
    for index in range(len(whole)):
        for damaged in (whole[:index], whole[:index] + b"\xff" + whole[index + 1 :]):
            path.write_bytes(damaged)
            assert cached.read_json() is None


def test_a_full_cache_is_named_and_keeps_the_earlier_result(tmp_path):
    cached = CachedResult(f"{tmp_path}/answer", "key")
    cached.write(b"earlier")
    with no_room(), pytest.raises(RobomixError, match="Set ROBOMIX_CACHE"):
        cached.write(b"later")
    assert cached.read() == b"earlier"
