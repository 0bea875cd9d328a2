"""Saving and undoing edits of episodes, through the endpoints and in a real browser."""

import stat

import pytest

import robomix
from tests.support.datasets import make_dataset
from tests.support.explore import exploring

expect = pytest.importorskip("playwright.sync_api").expect

TEXT = "# My arms\r\nval_split_ratio: 0\r\ndatasets:\r\n  - root: {root}  # the left one\r\n"
TASK = 'put <b>"it"</b> down: #1 ${X} 🤖'


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("edits") / "arm", tasks=["X"] * 5)


@pytest.fixture
def file(root, tmp_path):
    path = tmp_path / "mixture.yaml"
    path.write_bytes(TEXT.format(root=root).encode())
    return path


@pytest.fixture
def app(file):
    with exploring(file) as running:
        yield running


def exclusion(app, episode):
    edit = {"kind": "exclude", "dataset": "arm", "episode": episode}
    return app.post("/api/edits/preview", edits=[edit])


def save(app, preview):
    return app.post("/api/edits/save", id=preview.json()["id"])


def planned(file):
    return robomix.plan(file)["datasets"][0]


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def save_dialog(page, added):
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("ins").last).to_have_text(added)
    press(dialog, "Save")
    expect(dialog).to_have_count(0)


def test_a_link_stays_a_link_and_the_file_keeps_its_mode(file, tmp_path):
    file.chmod(0o640)
    link = tmp_path / "link.yaml"
    link.symlink_to(file)
    before = file.read_bytes()
    with exploring(link) as app:
        preview = exclusion(app, 1)
        assert file.read_bytes() == before
        assert save(app, preview).status == 200
    assert file.read_bytes() == before + b"    excluded_episodes: [1]\r\n"
    assert link.is_symlink()
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.yaml", "mixture.yaml"]


def test_a_read_only_file_gets_a_diff_but_is_not_saved(app, file):
    file.chmod(0o444)
    before, preview = file.read_bytes(), exclusion(app, 1)
    assert "is read-only" in preview.json()["refusal"]
    assert "is read-only" in save(app, preview).json()["error"]
    assert file.read_bytes() == before


def test_a_dataset_without_a_mixture_file_cannot_be_edited(root):
    with exploring(root) as app:
        assert "robomix init" in exclusion(app, 1).json()["error"]


def test_of_two_diffs_from_one_version_only_the_first_is_saved(app, file):
    first, second = exclusion(app, 1), exclusion(app, 2)
    assert [save(app, preview).status for preview in (first, second, first)] == [200, 409, 409]
    assert planned(file)["train_episodes"] == [0, 2, 3, 4]


def test_an_undo_never_overwrites_a_change_from_an_editor(app, file):
    save(app, exclusion(app, 1))
    undo = app.post("/api/edits/preview-undo")
    changed = file.read_bytes() + b"seed: 3\r\n"
    file.write_bytes(changed)
    assert save(app, undo).status == 409
    assert "changed elsewhere" in app.post("/api/edits/preview-undo").json()["error"]
    assert file.read_bytes() == changed


def test_each_edit_reaches_the_plan_and_is_undone_after_a_reload(page, app, file):
    before = file.read_bytes()
    page.goto(app.url("/player", dataset="arm", episode=1, frame=10))
    dialog, screen = page.get_by_role("dialog"), page.locator("main")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()

    press(screen, "Start here")
    expect(dialog.get_by_label("First frame to keep")).to_have_value("10")
    dialog.get_by_label("Last frame to keep").fill("29")
    expect(dialog).to_contain_text("This keeps 20 of 40 frames")
    press(dialog, "Show the diff")
    save_dialog(page, "1: {first: 10, last: 29}")
    assert planned(file)["train_frames"] == 130

    press(screen, "Correct task")
    expect(dialog.get_by_role("textbox")).to_have_value("X")
    dialog.get_by_role("textbox").fill(" ")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("the task is blank")
    press(dialog, "Back")
    dialog.get_by_role("textbox").fill(TASK)
    page.keyboard.press("Enter")
    save_dialog(page, r'1: "put <b>\"it\"</b> down: #1 ${X} 🤖"')
    expect(screen).to_contain_text(TASK)
    assert {t["task"]: t["frames"] for t in robomix.plan(file)["tasks"]} == {"X": 110, TASK: 20}

    press(screen, "Exclude")
    save_dialog(page, "excluded_episodes: [1]")
    assert planned(file)["train_episodes"] == [0, 2, 3, 4]

    page.reload()
    press(page, "Edits")
    expect(dialog.locator("tbody tr")).to_have_count(3)
    press(dialog, "Include again")
    press(dialog, "Save")
    expect(dialog).to_have_count(0)
    assert planned(file)["train_frames"] == 130

    for change in ("Include", "Exclude", "Correct the task of", "Trim"):
        press(page, "Undo")
        expect(dialog.get_by_role("heading")).to_have_text(f"Undo: {change} episode 1 of arm")
        press(dialog, "Save")
        expect(dialog).to_have_count(0)
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    assert file.read_bytes() == before


def test_a_task_is_corrected_in_all_episodes_that_have_it(page, app, file):
    page.goto(app.url("/episodes"))
    press(page.locator("main tbody tr").nth(4), "Correct task")
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("textbox").fill("fold")
    dialog.get_by_label("Also for the 4 other episodes").check()
    press(dialog, "Show the diff")
    save_dialog(page, "3: fold")
    assert [task["task"] for task in robomix.plan(file)["tasks"]] == ["fold"]


def test_a_change_from_an_editor_survives_a_save_from_the_table(page, app, file):
    page.goto(app.url("/episodes"))
    dialog, rows = page.get_by_role("dialog"), page.locator("main tbody tr")
    press(rows.nth(2), "Exclude")
    expect(dialog.locator("ins")).to_have_text("excluded_episodes: [2]")
    changed = file.read_bytes() + b"    episode_tasks: {0: from my editor}\r\n"
    file.write_bytes(changed)
    expect(rows.first).to_contain_text("from my editor")

    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("has changed since this diff was made")
    assert file.read_bytes() == changed
    press(dialog, "Show the new diff")
    save_dialog(page, "excluded_episodes: [2]")
    assert file.read_bytes() == changed + b"    excluded_episodes: [2]\r\n"
