"""Bundles as an older release stored them."""

import json

from robomix import Bundle


def as_version_2(bundle, folder):
    """Save `bundle` without what version 3 added, and load it. It needs the first conventions."""
    bundle.save(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    for added in ("episodes_checksum", "splits", "numbered_splits"):
        del manifest[added]
    for dataset in manifest["datasets"].values():
        del dataset["conventions"], dataset["val_keys"], dataset["listed_episodes"]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    (folder / "episodes.bin").unlink()
    return Bundle.load(folder)
