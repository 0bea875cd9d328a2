"""The runner must notice a page that is out of date."""

import pytest

from tests.support import manual
from tests.support.manual import refresh, run_page, shows

REAL = "name  frames\n────────────\npour     120\nwipe   1,300\n\nWrote mixture.yaml.\n"


@pytest.mark.parametrize(
    ("shown", "exactly", "but_for_numbers"),
    [
        (REAL, True, True),
        ("name frames\n───\npour 120\n...\nWrote\nmixture.yaml.\n", True, True),
        ("pour 12\n", False, True),
        ("pour 120\nWrote mixture.yaml.\n", False, False),
        ("wipe 1,300\n...\npour 120\n", False, False),
        ("Saved mixture.yaml.\n", False, False),
        ("...\n", False, False),
    ],
)
def test_shown_text_must_appear_in_order(shown, exactly, but_for_numbers):
    assert shows(shown, REAL) == exactly
    assert shows(shown, REAL, numbers_vary=True) == but_for_numbers


def test_a_refresh_keeps_the_gaps():
    assert refresh("", REAL) == REAL
    assert refresh("...\npour 7\n...\nWrote m.yaml\n", REAL) == (
        "...\npour     120\n...\nWrote mixture.yaml.\n"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<!-- test: run -->\n```sh\nrobomix plan absent.yaml\n```\n", "ended with 2"),
        ("<!-- test: run -->\n```python\n```\n<!-- test: output -->\n```text\n1\n```\n", "shows"),
        ("<!-- test: run -->\n\n```sh\ntrue\n```\n", "no block follows"),
    ],
)
def test_a_wrong_page_fails(text, message, tmp_path, monkeypatch):
    monkeypatch.setattr(manual, "REFRESH", False)
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=message):
        run_page(tmp_path / "page.md", tmp_path)
