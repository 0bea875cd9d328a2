"""The Overview and Episodes screens, in a real browser."""

import pytest

from tests.support.datasets import make_dataset, write_mixture
from tests.support.explore import exploring

expect = pytest.importorskip("playwright.sync_api").expect


def test_the_navigation_bar_marks_the_screen(page, tmp_path):
    with exploring(write_mixture(tmp_path / "mix.json", [make_dataset(tmp_path / "arm")])) as app:
        page.goto(app.url("/"))
        page.get_by_role("link", name="Episodes").click()
        expect(page).to_have_title("Episodes · mix.json · robomix")
