"""The whole of `robomix demo`: generate the datasets, then fit a bundle on them."""

import os
from pathlib import Path

from robomix.bundle import Bundle, fit, require_free
from robomix.mixture import Mixture
from robomix.tools.demo.mixture import write_demo


def demo(out: str | os.PathLike[str] = "robomix-demo") -> Bundle:
    """Generate small datasets of simulated arms, and fit a bundle on them. It needs no network.

    >>> bundle = robomix.demo("robomix-demo")
    >>> stream = robomix.Stream(robomix.Mixture.open("robomix-demo/mixture.json"), bundle)

    Args:
        out: the folder that gets `datasets/`, `mixture.json` and `bundle/`.
    """
    folder = Path(out).expanduser()
    require_free(folder / "bundle")
    mixture = Mixture.open(write_demo(folder))
    bundle = fit(mixture, total_chunks=20_000, vocab_size=1024)
    bundle.save(folder / "bundle")
    return bundle
