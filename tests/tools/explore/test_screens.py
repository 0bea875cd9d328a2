"""The Overview and Episodes screens, in a real browser."""

import re
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from robomix.tools import check
from tests.support.datasets import make_dataset, write_mixture
from tests.support.explore import exploring
from tests.tools.explore.untidy import MARKUP, ODD_NAME

expect = pytest.importorskip("playwright.sync_api").expect


def cells(page, column):
    return page.locator(f"#episodes td[data-column={column}]")


def test_the_overview_shows_an_untidy_mixture_and_keeps_its_state_in_the_url(page, untidy):
    page.goto(untidy.url("/"))
    expect(page.locator(".tile").first).to_contain_text("2 unusable")
    expect(page.locator("#datasets tr", has_text="absent")).to_contain_text("root does not exist")
    expect(page.locator("#datasets").get_by_role("link", name=ODD_NAME)).to_be_visible()
    expect(page.locator("#tasks").get_by_role("link", name=MARKUP)).to_be_visible()
    expect(page.locator("#distributions figcaption")).to_have_text(
        ["shoulder", "elbow", "<b>wrist</b>"]
    )
    expect(page.locator("#distributions figure").first.locator(".area")).to_have_count(3)
    expect(page.locator("#distributions .legend .badge")).to_contain_text("narrower")
    expect(page.locator("#findings .severity").first).to_have_text("error")

    page.locator("#findings summary", has_text="not_finite").click()
    page.get_by_role("button", name="State").click()
    page.get_by_label("Search tasks").fill("TOWEL")
    expect(page.locator("#tasks tbody tr")).to_have_count(1)
    page.reload()
    expect(page.locator("#tasks td.text")).to_have_text(["fold the towel"])
    expect(page.get_by_role("button", name="State")).to_have_attribute("aria-pressed", "true")
    link = page.get_by_role("link", name="Episode 3, frame 7")
    expect(link).to_be_visible()
    address = urlsplit(link.get_attribute("href"))
    assert address.path == "/player"
    assert parse_qs(address.query) == {"dataset": [ODD_NAME], "episode": ["3"], "frame": ["7"]}
    assert page.locator("main img, main i:not(.key)").count() == 0


def test_the_table_is_filtered_sorted_and_paged_through_its_url(page, untidy):
    page.goto(untidy.url("/"))
    page.locator("#datasets").get_by_role("link", name=ODD_NAME).click()
    expect(cells(page, "split")).to_have_text(
        ["Held out", "Training", "Excluded", "Broken", *["Training"] * 2, "Filtered", "Training"]
    )
    expect(cells(page, "task").nth(1)).to_have_text(MARKUP)
    expect(cells(page, "findings").nth(6)).to_contain_text("keep.min_frames")
    expect(page.locator(".loss-note")).to_contain_text("robomix validate RUN --episodes")
    assert page.locator("main img, main i").count() == 0

    heading = page.locator("th[data-column=frames] button")
    heading.focus()
    page.keyboard.press("Enter")
    expect(cells(page, "frames").first).to_have_text("12")
    # The heading has been drawn again, and must still have the focus.
    page.keyboard.press("Enter")
    expect(cells(page, "frames").first).to_have_text("47")
    page.reload()
    expect(cells(page, "episode")).to_have_text(list("75432106"))
    expect(page.get_by_label("Dataset", exact=True)).to_have_value(ODD_NAME)
    page.go_back()
    expect(cells(page, "frames").first).to_have_text("12")

    page.get_by_role("link", name="Clear filters").click()
    page.get_by_label("Next page of episodes").click()
    expect(page.locator(".pager span")).to_have_text("51\N{EN DASH}67 of 67")
    page.get_by_label("Search tasks, datasets and episodes").fill("no such words")
    expect(page.get_by_text("No episode matches the filters.")).to_be_visible()
    page.get_by_label("Search tasks, datasets and episodes").fill("onerror")
    expect(cells(page, "episode")).to_have_text(["1"])
    cells(page, "task").click()
    expect(page).to_have_url(untidy.url("/player", dataset=ODD_NAME, episode=1))


def test_the_page_does_not_wait_for_the_check_and_follows_the_file(page, tmp_path, monkeypatch):
    may_check, check_mixture = threading.Event(), check.check_mixture

    def held_check(*arguments, **options):
        may_check.wait()
        return check_mixture(*arguments, **options)

    monkeypatch.setattr(check, "check_mixture", held_check)
    arm = make_dataset(tmp_path / "arm")
    path = write_mixture(tmp_path / "mixture.json", [arm])
    with exploring(path) as app:
        page.goto(app.url("/"))
        expect(page.locator("#tasks")).to_contain_text("move the block")
        expect(page.locator("#findings")).to_contain_text("Checking the data")
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.get_by_role("button", name="Decode every image").click()
        page.get_by_role("button", name="Stop decoding").click()
        expect(page.get_by_role("button", name="Decode every image")).to_be_visible()
        may_check.set()
        expect(page.locator("#findings")).not_to_contain_text("Checking the data")

        path.write_text('{"datasets": [')
        expect(page.locator("main [role=alert]")).to_contain_text("mixture.json")
        write_mixture(path, [arm, tmp_path / "absent"])
        expect(page.locator("#findings summary").first).to_contain_text("unusable_entry")
        make_dataset(tmp_path / "absent", seed=1)
        page.get_by_role("button", name="Reopen").click()
        expect(page.locator("#datasets").get_by_role("link", name="absent")).to_be_visible()
    expect(page.locator("#offline")).to_have_text(re.compile("does not answer"))
    expect(page.locator("#offline")).to_be_visible()
