"""The jobs of `released.py`. Each prints its seconds, and uses only the public interface."""

import contextlib
import io
import itertools
import os
import statistics
import sys
import time
import warnings


def timed(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments) -> None:
    from robomix.cli import main

    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        main(arguments)


def fitted(path):
    import robomix

    mixture = robomix.Mixture.open(path)
    return mixture, robomix.fit(mixture, total_chunks=20_000, scale=10)


def importing() -> float:
    return timed(lambda: __import__("robomix"))


def check(path) -> float:
    return timed(lambda: command("check", path, "--json"))


def tokenizer(path) -> float:
    import robomix

    mixture, bundle = fitted(path)
    planned = mixture.plan()["datasets"][0]
    name, episodes = planned["name"], planned["train_episodes"]
    chunks = [bundle.normalize(mixture.chunks(name, episode)[0], name) for episode in episodes]

    def work() -> None:
        made = robomix.Tokenizer.fit(chunks)
        for own in chunks:
            made.decode(made.encode(own), *own.shape[1:])

    return timed(work)


def encode() -> float:
    import robomix
    from benchmarks.corpus import real_chunks

    train, held_out = real_chunks()
    made, chunks = robomix.Tokenizer.fit(train.first(20_000).padded), held_out.first(2000).padded
    os.environ["ROBOMIX_THREADS"] = "1"
    return statistics.median(timed(lambda: made.encode(chunks)) for _ in range(51))


def checkpoint(path, out) -> float:
    """From one logged step to the next, each of which is saved. The policy is tiny."""
    import robomix

    (mixture, bundle), times = fitted(path), []
    options = {"width": 32, "depth": 1, "expert_width": 32, "expert_depth": 1}
    settings = {"images": False, "steps": 4, "checkpoint_every": 1}
    settings["policy"] = {"type": "small", "options": options}
    robomix.train(
        mixture,
        out,
        bundle=bundle,
        config=settings,
        on_log=lambda _: times.append(time.perf_counter()),
    )
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times))


def stream(path, batches, images=None) -> float:
    import robomix

    if images in ("exact", "jpeg"):
        command("cache", path, "--storage", images)
    source = robomix.Stream(*fitted(path), image_size=(224, 224) if images else None)
    next(source)
    return timed(lambda: all(next(source) for _ in range(int(batches))))


def train(path, out, steps=30) -> float:
    import robomix

    mixture, bundle = fitted(path)
    settings = {"images": False, "steps": steps, "val_samples": 16, "device": "cpu"}
    start = robomix.train
    return timed(lambda: start(mixture, out, bundle=bundle, policy="small", **settings))


def serve(path, out) -> float:
    import robomix

    train(path, out, steps=1)
    policy = robomix.Policy.load(out, "local/so101_allen", device="cpu")
    policy.warm_up()
    observation = {"state": [0.0] * 6, "prompt": "lift the cube"}
    return timed(lambda: all(policy.infer(observation) for _ in range(300)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(globals()[sys.argv[1]](*sys.argv[2:]))
