"""Does the default policy do Push-T, from keypoints and from images, by flow and by tokens?

It trains the example as it is, and plays with the default settings of `robomix rollout`. The run
from images is repeated from the video cache. pusht_lab.py describes the method.
"""

from benchmarks.measure import Row
from benchmarks.pusht_lab import EXAMPLE, Run, main, overlap, success
from robomix.mixture.config import read_document

# The options of `robomix fit` that docs/guides/pusht.md gives.
FIT = ["--max-error", 0.008, "--vocab-size", 768]


def example(lab, mixture, **changes):
    lab.fit(mixture, mixture, *FIT)
    config = read_document(EXAMPLE / f"{mixture}-train.yaml") | changes
    return Run("-".join([mixture, *changes.values()]), mixture, mixture, config)


def default_policy(lab):
    images, keypoints = example(lab, "images"), example(lab, "keypoints")
    video = example(lab, "images", cache="video")
    lab.run_command(video, "cache", "--storage", "video", "--image-size", 96)
    jobs = {
        "Keypoints, by flow": (keypoints, "--method", "flow"),
        "Keypoints, by tokens": (keypoints, "--method", "tokens"),
        "Images, by flow": (images, "--method", "flow"),
        "Images, by tokens": (images, "--method", "tokens"),
        "The video cache, by flow": (video, "--method", "flow"),
    }
    for label, reports in zip(jobs, lab.play(jobs.values()), strict=True):
        minutes = ", ".join(f"{report['minutes']:.1f}" for report in reports)
        yield Row(label, success(reports), result=f"overlap {overlap(reports)}; {minutes} min")


if __name__ == "__main__":
    main("pusht", __doc__, {"default": default_policy}, first_episode=4_000_000)
