"""What users store or rely on, gathered through robomix's public interface alone.

`python -m tests.released.outputs generated|shared FOLDER` prints it as JSON, so the same file
measures any commit. Arrays that are equal on every processor are hashed. Those that depend on its
vector instructions (losses, decoded video, sums of squares) stay numbers. `differences` leaves out
what was never promised: the wording of messages, a template's text and augmented pixels.
"""

import contextlib
import hashlib
import io
import json
import math
import os
import sys
import warnings
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import numpy as np

import robomix
from robomix.cli import main
from robomix.mixture.config import EntryConfig
from tests.support.cameras import add_embedded_images, add_video, video_file
from tests.support.datasets import (
    edit_info,
    episode_file,
    make_dataset,
    set_column,
    write_mixture,
)
from tests.support.video import read_number, write_video

SHARED = Path(__file__).resolve().parents[3] / "shared"
FITS = {
    "min_max padded": {"normalization": "min_max", "action_dim": 30, "scale": 10},
    "short": {"encoding": "short", "scale": 12},
    "opentau": {"profile": "opentau"},
    "opentau 0": {"profile": "opentau", "config_version": 0},
    "lerobot": {"profile": "lerobot"},
    "openpi": {"profile": "openpi"},
}
# The places in the outputs that were never promised, as patterns. They are not compared.
_NOT_PROMISED = (
    # The wording of messages.
    "*/skipped/*/reason",
    # The text of the tokenizer's Python template, and the record that holds its hash.
    "*/export/*.py",
    "*/export/robomix_export.json",
    # The version of a new state. Those of older versions are loaded by the other tests here.
    "*/stream state/version",
    # Augmented pixels, and the results of a new training run that saw them.
    "/plain/pictures/stream/images/*/0",
    "/resampled/pictures/stream/images/*/0",
    "*/run/metrics/*/*",
    "*/run/flow",
    "*/run/tokens",
)
# The kinds of finding that have become more or less severe since the release.
_NEW_SEVERITY = ("head_ranges", "long_video")
# The recorded outputs are those of the first conventions. Their release has no field for that.
FIRST = {"defaults": {"conventions": 1}} if "conventions" in EntryConfig.model_fields else {}
RESAMPLED = {"action_freq": 15, "vector_resample_strategy": "linear", "n_obs_history": 3}


def generated(folder, trains=True):
    entries = _write_datasets(folder)
    fields = {"weights": [4, 2, 3, 1], "val_split_ratio": 0.25, "action_chunk": 6} | FIRST
    plain = write_mixture(folder / "plain.json", entries, **fields)
    fields |= RESAMPLED | {"delta_stats_max_rows": 40}
    resampled = write_mixture(folder / "resampled.json", entries, **fields)
    outputs = {"findings": _findings(_write_faulty_mixture(folder))}
    for path in (plain, resampled):
        mixture = robomix.Mixture.open(path)
        bundle = robomix.fit(mixture, total_chunks=400, vocab_size=600, scale=10)
        outputs[path.stem] = _fitted(mixture, bundle) | {
            "report": bundle.report,
            "pictures": _pictures(mixture, bundle, _generated_images),
        }
        if trains:
            outputs[path.stem]["run"] = _run(path, bundle, folder / f"{path.stem}_run")
    return outputs | _profiles(plain, folder, total_chunks=400, vocab_size=900)


def shared(folder):
    outputs = {}
    for name in ("real", "duplicates", "video"):
        path = SHARED / f"mixtures/{name}.json"
        path = _with_first_conventions(path, folder)
        mixture = robomix.Mixture.open(path, chunk_size=20)
        bundle = robomix.fit(mixture, total_chunks=5000, scale=10)
        outputs[name] = _fitted(mixture, bundle) | {"report": bundle.report}
    outputs["video"]["pictures"] = _pictures(mixture, bundle, _shades)
    outputs["video"]["run"] = _run(path, bundle, folder / "run")
    outputs["video"]["run without images"] = _run(path, bundle, folder / "blind", images=False)
    roots = sorted((SHARED / "datasets").iterdir())
    everything = write_mixture(folder / "all.json", roots, skip_broken=True, **FIRST)
    mixture = robomix.Mixture.open(everything, chunk_size=10)
    outputs["all"] = _fitted(mixture, robomix.fit(mixture, total_chunks=5000, scale=10))
    outputs["findings"] = _findings(everything)
    return outputs | _profiles(folder / "real.json", folder, total_chunks=2000)


def _with_first_conventions(path, folder):
    """A copy of a mixture file in `folder`, with absolute roots."""
    mixture = json.loads(path.read_text())
    for entry in mixture["datasets"]:
        if "root" in entry:
            entry["root"] = os.path.normpath(path.parent / entry["root"])
    (folder / path.name).write_text(json.dumps(mixture | FIRST))
    return folder / path.name


def as_json(outputs, folder):
    """`outputs` as JSON values, without this machine's paths."""
    text = json.dumps(outputs).replace(str(folder), "FOLDER").replace(str(SHARED), "SHARED")
    return json.loads(text)


def differences(now, released, tolerance, place=""):
    """A line for each released value that was promised and is not kept. Objects may gain keys.

    Floats may differ by `tolerance`, and by a hundredth in decoded video: the released code resized
    it with another filter than still images.
    """
    if now != "absent" and any(fnmatchcase(place, pattern) for pattern in _NOT_PROMISED):
        return []
    if place.endswith("/images"):
        tolerance = 1e-2
    if place == "/findings":
        now, released = _severities(now), _severities(released)
    if isinstance(released, dict) and isinstance(now, dict):
        pairs = [(key, now.get(key, "absent"), value) for key, value in released.items()]
    elif isinstance(released, list) and isinstance(now, list) and len(now) == len(released):
        pairs = list(zip(range(len(now)), now, released, strict=True))
    else:
        floats = isinstance(now, float) and isinstance(released, float)
        close = floats and math.isclose(now, released, rel_tol=tolerance, abs_tol=tolerance)
        return [] if close or now == released else [f"{place}: {now!r}, was {released!r}"]
    return [
        line for key, *pair in pairs for line in differences(*pair, tolerance, f"{place}/{key}")
    ]


def _severities(report):
    """The severity of each finding of `robomix check`, by its dataset, kind and episodes."""
    return {
        f"{found['dataset']}, {found['kind']}, {found['episodes']}": (
            "any" if found["kind"] in _NEW_SEVERITY else found["severity"]
        )
        for found in report["findings"]
    }


def _waves(lengths, dims, shift, dtype=np.float32):
    """Triangle waves in steps of an eighth, which every platform computes alike."""
    return [
        (
            np.abs((np.arange(n)[:, None] * np.arange(1, dims + 1) + shift + 5 * e) % 32 - 16) / 8
        ).astype(dtype)
        for e, n in enumerate(lengths)
    ]


def _write_datasets(folder):
    lengths = [14, 9, 17, 12, 11]
    arm = {"robot_type": "arm", "fps": 10, "tasks": ["lift", "drop", "lift", "push", "drop"]}
    left = make_dataset(folder / "left", _waves(lengths, 3, 0), **arm)
    right = make_dataset(folder / "right", _waves(lengths, 3, 7), version="v2.1", **arm)
    add_video(add_embedded_images(left, "observation.images.top"), "observation.images.wrist", 1)
    add_embedded_images(right, "observation.images.top")
    for episode, frames in enumerate(lengths):
        set_column(
            episode_file(right, episode), "answer", [f"step {n // 5}" for n in range(frames)]
        )
    actions = [500 + 100 * values for values in _waves(lengths, 4, 3, np.float64)]
    states = [490 + 100 * values for values in _waves(lengths, 5, 2, np.float64)]
    crane = make_dataset(folder / "crane", actions, states=states, fps=20, robot_type="crane")
    return [
        {"root": left, "control_mode": "joint", "prompt_substitutions": {"lift": ["up", "raise"]}},
        {
            "root": right,
            "control_mode": "joint",
            "excluded_episodes": [1],
            "data_features_name_mapping": {"response": "answer"},
            "image_transforms": {"enable": True},
        },
        {
            "root": crane,
            "control_mode": "position",
            "action_index": [3, 0, 1],
            "state_index": [4, 0, 2],
            "use_delta_joint_actions": True,
            "delta_action_state_map": {0: 2, 3: 4},
        },
        {"vqa": "dummy", "episodes": list(range(12))},
    ]


def _write_faulty_mixture(folder):
    actions = _waves([30] * 10, 3, 1)
    actions[1][4:6, 2], actions[2][0, 0], actions[9] = np.nan, np.inf, actions[8]
    arm = {"robot_type": "arm", "fps": 10, "version": "v2.1"}
    rows = make_dataset(folder / "rows", actions, states=_waves([30] * 10, 3, 2), **arm)
    episode_file(rows, 3).unlink()
    episode_file(rows, 4).write_bytes(b"PAR1")
    set_column(episode_file(rows, 5), "task_index", [0] * 29 + [7])
    set_column(episode_file(rows, 6), "action", [[0.0] * 3] * 29 + [[0.0] * 2])
    set_column(episode_file(rows, 7), "timestamp", np.r_[0:10, 14:34] / 10)
    degrees = [57 * values for values in _waves([20] * 6, 3, 3)]
    videos = add_video(make_dataset(folder / "videos", degrees, **arm), "top")
    video_file(videos, "top", 1).unlink()
    for episode, frames in ((2, 19), (3, 12), (4, 26)):
        write_video(video_file(videos, "top", episode), range(frames))
    edit_info(videos, total_frames=3, fps=20)
    wide = make_dataset(folder / "wide", _waves([20] * 2, 4, 0), **arm)
    entries = [{"root": root, "control_mode": "joint"} for root in (rows, videos, wide)]
    return write_mixture(folder / "faulty.json", [*entries, folder / "absent"], **FIRST)


def _hash(values):
    if isinstance(values, np.ndarray):
        values = f"{values.dtype} {values.shape}".encode() + values.tobytes()
    data = values if isinstance(values, bytes) else json.dumps(values).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def _files(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): _hash(path.read_bytes()) for path in paths}


def _batches(batches, count, images=_hash):
    taken = list(islice(batches, count))
    return {
        key: [images(b[key]) for b in taken]
        if key == "images"
        else _hash([_hash(b[key]) for b in taken])
        for key in taken[0]
    }


def _command(*arguments):
    printed = io.StringIO()
    quiet = contextlib.redirect_stderr(io.StringIO())
    with contextlib.redirect_stdout(printed), quiet, contextlib.suppress(SystemExit):
        main([str(argument) for argument in arguments])
    return printed.getvalue()


def _findings(path):
    return json.loads(_command("check", path, "--json"))


def _fitted(mixture, bundle):
    options = {"batch_size": 16, "image_size": None}
    stream = robomix.Stream(mixture, bundle, seed=3, rank=1, world_size=2, start=5, **options)
    held_out = robomix.Stream.validation(mixture, bundle, max_per_dataset=40, **options)
    plan, ids = mixture.plan(), {}
    for dataset in plan["datasets"]:
        if dataset["kind"] == "robot":
            name = dataset["name"]
            actions, is_pad = mixture.chunks(name, dataset["train_episodes"][0])
            tokens = bundle.tokenize(bundle.normalize(actions, name)).tolist()
            ids[name] = list(map(_hash, (actions, is_pad, tokens, bundle.decode(tokens, name))))
    return {
        "plan": plan,
        "statistics": _hash(bundle.stats),
        "fingerprints": [mixture.fingerprint, bundle.fingerprint],
        "ids": ids,
        "stream": _batches(stream, 3),
        "stream state": stream.state_dict(),
        "validation": _batches(held_out, 3),
    }


def _generated_images(images):
    """Slot 1 is video, whose scaler rounds differently from one processor to the next."""
    still, video = np.moveaxis(images, -4, 0)
    frames = video.reshape(-1, *video.shape[-3:])
    return [_hash(still), _hash([read_number(image) for image in frames if image.any()])]


def _shades(images):
    """The mean of each quarter of each image, from 0 to 1."""
    *_, height, width, _ = images.shape
    quarters = images.reshape(-1, 2, height // 2, 2, width // 2, 3)
    return (quarters.mean(axis=(2, 4, 5)) / 255).ravel().tolist()


def _pictures(mixture, bundle, images):
    options = {"batch_size": 12, "image_size": (32, 40), "max_tokens": 5}
    return {
        "stream": _batches(robomix.Stream(mixture, bundle, workers=1, **options), 2, images),
        "validation": _batches(robomix.Stream.validation(mixture, bundle, **options), 2, images),
    }


def _profiles(path, folder, **options):
    mixture, outputs = robomix.Mixture.open(path), {}
    for name, choices in FITS.items():
        bundle = robomix.fit(mixture, **options, **choices)
        fitted = _fitted(mixture, bundle)
        del fitted["plan"]
        outputs[name] = fitted | {"trade": bundle.report["trade"]}
        if target := choices.get("profile"):
            bundle.save(folder / name)
            out = folder / name / "export"
            partial = ["--partial"] * (target == "opentau")
            _command("export", folder / name, "--to", target, "--out", out, *partial)
            if target == "opentau":
                # This file holds absolute roots, and the record holds its hash.
                outputs[name]["mixture"] = _taken(out / "mixture.json")
                (out / "robomix_export.json").unlink()
            outputs[name]["export"] = _files(out)
    return outputs


def _taken(path):
    """The value of a JSON file, which is then removed."""
    value = json.loads(path.read_text())
    path.unlink()
    return value


def _run(path, bundle, out, images=True):
    from tests.support.policies import TINY

    policy = {"type": "small", "options": TINY}
    settings = {"steps": 3, "log_every": 1, "batch_size": 8, "val_samples": 4, "device": "cpu"}
    settings |= {"image_size": [32, 32]} if images else {"images": False}
    result = robomix.train(path, out, bundle=bundle, policy=policy, **settings)
    timed = ("Training/Step Seconds", "Training/Data Wait Share")
    outputs = {
        "metrics": [{k: v for k, v in row.items() if k not in timed} for row in result.metrics]
    }
    manifest = json.loads((out / "checkpoints/last/bundle/manifest.json").read_text())
    observations = [
        {
            "dataset": name,
            "prompt": "lift",
            "state": np.arange(dataset["state"]["stored_width"]) / 4,
            "images": [
                np.full((20, 30, 3), 40 * n, np.uint8) for n in range(len(dataset["cameras"]))
            ],
        }
        for name, dataset in manifest["datasets"].items()
    ]
    for method in ("flow", "tokens"):
        served = robomix.Policy.load(out, method=method, device="cpu")
        outputs[method] = [reply["actions"].tolist() for reply in served.infer_batch(observations)]
    return outputs | {"metadata": served.metadata}


if __name__ == "__main__":
    warnings.simplefilter("ignore", robomix.RobomixWarning)
    which, scratch = sys.argv[1], Path(sys.argv[2]).resolve()
    os.environ["ROBOMIX_CACHE"] = str(scratch / "cache")
    gathered = {"generated": generated, "shared": shared}[which](scratch)
    print(json.dumps(as_json(gathered, scratch), separators=(",", ":")))
