"""The Player screen, in a real browser."""

import json
import re

import numpy as np
import pytest

from robomix import MemorySource
from tests.support.cameras import add_video, frame_number
from tests.support.datasets import make_dataset, write_mixture
from tests.support.explore import exploring
from tests.support.player import number_in, shown_numbers
from tests.support.signals import code
from tests.support.video import numbered_frame

expect = pytest.importorskip("playwright.sync_api").expect

LENGTHS = (90, 20, 20)
MARKUP = "<img src=x onerror=alert(1)> & lift"

# Records the images and the first value at every move of the cursor.
_RECORD_MOVES = """() => {
  const slider = document.querySelector("[role=slider]");
  window.moves = [];
  new MutationObserver(() => moves.push({
    frame: Number(slider.ariaValueNow),
    images: [...document.querySelectorAll(".cameras canvas")].map((canvas) => canvas.toDataURL()),
    value: Number(document.querySelector("[data-group=actions] .value").textContent),
  })).observe(slider, { attributeFilter: ["aria-valuenow"] });
}"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Its first action and both of its cameras hold each frame's number. Episode 2 has a NaN."""
    actions = [
        np.stack([code(e, np.arange(n)), np.arange(n) % 7], 1) for e, n in enumerate(LENGTHS)
    ]
    actions[2][13, 1] = np.nan
    folder = tmp_path_factory.mktemp("player") / "arm"
    make_dataset(folder, actions, tasks=[MARKUP, "push", "pull"], fps=30)
    add_video(folder, "observation.images.top", codec="hevc")
    return add_video(folder, "observation.images.wrist", camera=1, codec="mpeg4")


@pytest.fixture
def app(root, tmp_path):
    entry = {"root": root, "action_index": [0], "trim": {"start": 2}}
    with exploring(write_mixture(tmp_path / "mix.json", [entry], action_chunk=4)) as served:
        yield served


def expect_frame(page, episode, frame):
    expect(page.locator(".cameras")).to_have_attribute("data-frame", str(frame))
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", str(frame))
    assert shown_numbers(page) == [frame_number(episode, frame, camera) for camera in (0, 1)]


def test_keys_and_scrubbing_show_exactly_the_cursors_frame_and_a_reload_keeps_it(page, app):
    page.goto(app.url("/player", dataset="arm", episode=0, frame=40))
    expect_frame(page, 0, 40)
    expect(page.locator(".texts dd")).to_have_text(MARKUP)
    for key, frame in [("ArrowRight", 41), ("Shift+ArrowLeft", 31), ("End", 89), ("Home", 0)]:
        page.keyboard.press(key)
        expect_frame(page, 0, frame)
    expect(page.locator(".band-key.current")).to_have_text("Trimmed")

    box = page.get_by_role("slider").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 67.5 / 90, box["y"], steps=5)
    page.mouse.up()
    expect_frame(page, 0, 67)
    expect(page.locator("[data-group=actions] .value")).to_have_text(["67"])

    page.get_by_role("button", name="Stored").click()
    expect(page.locator("[data-group=action] .value")).to_have_text(["67", "4"])
    page.reload()
    expect_frame(page, 0, 67)
    expect(page.locator("[data-group=action] .value")).to_have_text(["67", "4"])
    page.keyboard.press("n")
    expect(page.locator(".texts dd")).to_have_text("push")
    expect_frame(page, 1, 0)


def test_playing_keeps_the_cameras_and_curves_in_step_with_few_requests(page, app):
    requests = []
    page.on("request", lambda sent: "/images" in sent.url and requests.append(sent.url))
    page.goto(app.url("/player", dataset="arm", episode=0, frame=2, speed=2))
    expect_frame(page, 0, 2)
    expect(page.locator("[data-group=actions] .value")).to_have_text(["2"])
    page.evaluate(_RECORD_MOVES)
    page.keyboard.press("Space")
    expect(page).to_have_url(re.compile("frame=89"))
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    moves = page.evaluate("moves")
    # A slow page skips frames, but never more than a quarter of a second's worth at once.
    assert len(moves) >= 5
    for move in moves:
        numbers = [frame_number(0, move["frame"], camera) for camera in (0, 1)]
        assert (list(map(number_in, move["images"])), move["value"]) == (numbers, move["frame"])
    assert len(requests) <= 6


def test_a_finding_leads_to_its_frame_in_a_faulty_episode(page, root):
    with exploring({"datasets": [{"root": root}]}) as app:
        page.goto(app.url("/player", dataset="arm", episode=2))
        page.get_by_role("button", name="not_finite at frame 13").click()
        expect_frame(page, 2, 13)
        expect(page.locator("[data-group=action] .value")).to_have_text(["213", "NaN"])


def test_a_trim_from_the_cursor_is_saved_and_shaded(page, app):
    page.goto(app.url("/player", dataset="arm", episode=1, frame=12))
    page.get_by_role("button", name="End here").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="Show the diff").click()
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator(".track .removed")).to_have_attribute("d", "M0 0h2v1h-2zM13 0h7v1h-7z")
    [entry] = json.loads(app.workspace.path.read_text())["datasets"]
    assert entry["episode_trims"]["1"]["last"] == 12
    expect_frame(page, 1, 12)


def test_an_hour_without_cameras_is_fetched_in_parts_and_its_dimensions_can_be_searched(page):
    frames = np.arange(180_000, dtype=np.float32)
    source = MemorySource([{"action": np.stack([frames, -frames], 1), "task": "wait"}], fps=50)
    with exploring({"datasets": [{"source": source, "name": "long"}], "action_chunk": 2}) as app:
        page.goto(app.url("/player", dataset="long", episode=0, frame=100_000))
        values = page.locator("[data-group=actions] .value:visible")
        expect(values).to_have_text(["100000.0", "-100000.0"])
        expect(page.get_by_text("No cameras")).to_be_visible()
        page.keyboard.press("End")
        page.get_by_role("searchbox").fill("1")
        expect(values).to_have_text(["-179999.0"])

        page.goto(app.url("/player", dataset="long", episode=7))
        expect(page.get_by_role("alert")).to_contain_text("long has no episode 7")


def test_a_vqa_row_shows_its_image_and_texts(page):
    rows = [{"image": numbered_frame(n), "prompt": f"q{n}", "response": f"a{n}"} for n in range(3)]
    with exploring({"datasets": [{"dataset": rows, "name": "quiz"}]}) as app:
        page.goto(app.url("/player", dataset="quiz", episode=1))
        expect(page.locator(".texts dd")).to_have_text(["q1", "a1"])
        expect(page.locator(".cameras")).to_have_attribute("data-frame", "0")
        assert shown_numbers(page) == [1]
