import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robomix.reports.html import write_report
from robomix.reports.html.charts import Axis, thinned
from robomix.reports.html.curves import curves
from robomix.reports.html.numbers import percent, short
from tests.support.datasets import make_dataset, write_mixture

HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror="document.title=\'run\'">',
    "</title></svg></style><h1>{{ 7 * 7 }} &amp;",
    "long" * 150,
]


def sections(names, heads=3, dims=4):
    """Every kind of data for `write_report`, about datasets with these names."""
    head_of = {name: f"{names[number % heads]}::joint" for number, name in enumerate(names)}
    joints = [names[dim % len(names)] for dim in range(dims)]
    values = {"min": -2, "max": 2, "mean": 0, "std": 1, "q01": -1, "q99": 1}
    ranges = {key: [value] * dims for key, value in values.items()}
    chunk = [[math.sin(step + dim) for dim in range(dims)] for step in range(10)]
    split = {"train_episodes": [0, 1], "val_episodes": [2], "train_frames": 90, "val_frames": 9}
    judged = {
        "held_out": True, "chunks": 9, "tokens": {"mean": 20.0, "p99": 30.0, "max": 30},
        "token_histogram": {"lengths": [15, 30], "counts": [6, 3]}, "share_over_limit": 1 / 3,
        "clipped_coefficients": 0, "round_trip_error": {"rms": [0.1] * dims},
    }  # fmt: skip
    example = {"episode": 2, "frame": 0, "tokens": 15, "actions": chunk, "reconstruction": chunk}
    return {
        "plan": {
            "datasets": [
                {"name": n, "head": h, "share": 1 / len(names), "action_names": joints, **split}
                for n, h in head_of.items()
            ],
            "skipped": [{"name": names[0], "reason": names[-1]}],
        },
        "stats": {
            "heads": {head: {"actions": ranges} for head in head_of.values()},
            "datasets": {n: {"head": h, "actions": ranges} for n, h in head_of.items()},
        },
        "fit": {
            "settings": {"chunk_size": 10, "scale": 10, "vocab_size": 512, "max_tokens": 25},
            "token_limit": 30,
            "datasets": [{"name": name, **judged} for name in names],
            "heads": {},
            "trade": [{"scale": s, "tokens": 2 * s, "error": 1 / s} for s in (5, 10, 20)],
            "examples": [{"dataset": name, "task": name, **example} for name in names[:4]],
        },
        "findings": [
            {
                "severity": "warning",
                "count": len(names),
                "fix": None,
                **dict.fromkeys(("kind", "meaning", "extent"), names[0]),
                "rows": [{"datasets": [n], "place": n, "message": n, "fix": n} for n in names],
            }
        ],
        "metrics": [
            {"step": step, "Loss": 1 / step, "Validation/Loss": 2 / step}
            | {f"Validation/{name}/Loss": n / step for n, name in enumerate(names)}
            for step in (100, 200, 300)
        ],
    }


def written(path, **data):
    write_report(path, title=data.pop("title", "Report"), **data)
    return path


@pytest.mark.parametrize(
    ("given_", "section"),
    [
        ("plan", "mixture"),
        ("stats", "heads"),
        ("fit", "tokens"),
        ("findings", "findings"),
        ("metrics", "curves"),
    ],
)
def test_a_section_appears_exactly_when_its_data_is_given(tmp_path, given_, section):
    page = written(tmp_path / "r.html", **{given_: sections(list("abc"))[given_]}).read_text()
    assert re.findall(r'<section id="(\w+)"', page) == [section]


def test_equal_data_gives_equal_bytes_and_nothing_is_loaded_from_outside(tmp_path):
    first, second = (written(tmp_path / n, **sections(list("abc"))).read_bytes() for n in "12")
    assert first == second
    assert not re.search(rb'https?:|src=|url\(|@import|href="[^#]', first)


def test_a_clean_check_says_so(tmp_path):
    assert "nothing wrong" in written(tmp_path / "r.html", findings=[]).read_text()


def test_a_name_that_is_not_unicode_is_written(tmp_path):
    assert "caf?" in written(tmp_path / "r.html", title="caf\udce9").read_text()


def test_a_real_fit_draws_every_section(cli, browse, tmp_path):
    roots = [make_dataset(tmp_path / f"set{dims}", dims=dims) for dims in (2, 5)]
    mixture = write_mixture(tmp_path / "mix.json", [*roots, {"vqa": "dummy"}], weights=[1, 3, 4])
    out = tmp_path / "out"
    assert cli("fit", mixture, "--out", out, "--chunk-size", 8, "--total-chunks", 500).code == 0
    found = browse(
        out / "report.html",
        """return {
          shares: all("#mixture .share").map((cell) => cell.textContent),
          longest: all("#tokens tbody td:nth-child(5)").map((cell) => Number(cell.textContent)),
          traces: visible(".traces .line").filter((path) => path.getBBox().width > 100).length,
          ranges: visible(".strips .range").filter((path) => path.getBBox().width > 100).length,
        };""",
    )
    fitted = json.loads((out / "fit_report.json").read_text())["datasets"]
    assert found == {
        "shares": ["50.0%", "37.5%", "12.5%"],
        "longest": sorted((dataset["tokens"]["max"] for dataset in fitted), reverse=True),
        "traces": 2 * (2 + 5),
        "ranges": 2 + 5,
    }


def test_hostile_names_stay_text_and_fit_a_phone(browse, tmp_path):
    found = browse(
        written(tmp_path / "r.html", title=HOSTILE[2], **sections(HOSTILE)),
        """return {
          title: page.title,
          elements: ["script", "img", "h1", "style"].map((tag) => all(tag).length),
          names: all("#mixture tbody td:first-child").map((cell) => cell.textContent),
          tasks: all("q").map((quote) => quote.textContent).slice(0, 3),
          overflows: page.documentElement.scrollWidth > view.innerWidth,
        };""",
        width=390,
    )
    assert found == {
        "title": f"{HOSTILE[2]} · robomix",
        "elements": [1, 0, 1, 1],
        "names": [*HOSTILE, HOSTILE[0]],
        "tasks": HOSTILE[:3],
        "overflows": False,
    }


@pytest.mark.parametrize("heads", [3, 3000])
def test_three_thousand_datasets_stay_readable_and_findable(browse, tmp_path, heads):
    names = [f"lab/task-{number:04d}" for number in range(3000)]
    report = written(tmp_path / "r.html", **sections(names, heads, dims=14))
    found = browse(
        report,
        """const rows = () => visible("#mixture > .sheet:first-of-type tbody tr").length;
        const found = {height: page.documentElement.scrollHeight, rows: [rows()]};
        const box = page.getElementById("filter"), more = page.querySelector("#mixture .more");
        more.click();
        found.rows.push(rows());
        more.click();
        box.value = "TASK-2999";
        box.dispatchEvent(new view.Event("input"));
        found.rows.push(rows());
        return found;""",
    )
    assert found["rows"] == [12, 3000, 1]
    assert found["height"] < 15_000
    assert report.stat().st_size < 4 * 2**20


def test_curves_group_by_dataset_even_with_slashes_in_names():
    row = {"Validation/Loss": 2, "Validation/lab/a#0/Loss": 1, "Validation/b/Loss": 3}
    others = {"Validation/by_head/arm::joint/Loss": 9, "Standard Error/b/Loss": 0.5, "note": "text"}
    drawn = curves([{"step": 5, **row, **others}])
    assert (drawn.metrics, drawn.overall, drawn.training) == (["Loss"], [(2, None)], [])
    assert drawn.latest == [("b", [(3, 0.5)]), ("lab/a#0", [(1, None)])]


def test_a_curve_breaks_at_nan_and_keeps_the_later_of_repeated_steps():
    losses = [(1, 9.0), (1, 1.0), (2, math.nan), (3, None), (4, 2.0), (5, 3.0)]
    (chart,) = curves([{"step": step, "Loss": loss} for step, loss in losses]).training
    assert (chart.y.low, chart.y.high) == (1.0, 3.0)
    assert re.findall("[ML]", chart.marks[0].path) == ["M", "M", "L"]


def test_thinning_keeps_a_spike():
    points = thinned([(x, 50.0 if x == 7777 else 1.0) for x in range(100_000)], 400)
    assert len(points) <= 400 and (7777, 50.0) in points


@given(st.lists(st.floats(width=32), max_size=3))
def test_any_values_get_distinct_ticks_within_the_axis(values):
    ticks = Axis.covering(values, 0, 100).ticks(5)
    assert 1 <= len(ticks) == len({tick.label for tick in ticks}) <= 6
    assert all(0 <= tick.position <= 100 for tick in ticks)


def test_numbers_read_well():
    values = [0.012345, -45.678, 7890.1, 120_000, 3.4e6, -0.0, math.nan]
    assert [short(v) for v in values] == ["0.0123", "-45.7", "7,890", "120k", "3.4M", "0", "\u2013"]
    assert [percent(share) for share in (0.273, 0.000031, 0)] == ["27.3%", "0.0031%", "0%"]


@pytest.mark.parametrize("command", ["view", "check", "compare"])
def test_a_page_of_somebody_else_is_never_replaced(command, cli, tmp_path):
    page, root = tmp_path / "notes.html", make_dataset(tmp_path / "arm")
    page.write_text("<p>Mine</p>")
    args = {"view": [root, "--out"], "check": [root, "--report"], "compare": [root, root, "--out"]}
    if command == "compare":
        pytest.importorskip("torch")
    outcome = cli(command, *args[command], page)
    assert (outcome.code, page.read_text()) == (2, "<p>Mine</p>")
    assert "not a page that robomix wrote" in outcome.err
