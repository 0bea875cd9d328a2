"""A bundle of any older version is saved again in the newest one, and loses nothing."""

import json
from pathlib import Path

import pytest

import robomix
from robomix.bundle.migrations import MIGRATIONS

HERE = Path(__file__).parent
BUNDLES = sorted(str(path.parent.relative_to(HERE)) for path in HERE.rglob("bundle/manifest.json"))


@pytest.mark.parametrize("folder", [name for name in BUNDLES if not name.startswith("v2/")])
def test_a_stored_bundle_is_saved_in_the_newest_version(folder, tmp_path):
    # The bundles under v2 have steps that only test_version_2.py registers.
    stored = robomix.Bundle.load(HERE / folder)
    stored.save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["format_version"] == MIGRATIONS.newest
    saved = robomix.Bundle.load(tmp_path)
    assert (saved.fingerprint, saved.stats) == (stored.fingerprint, stored.stats)
    assert saved.manifest.model_dump() == stored.manifest.model_dump()
    assert saved.manifest.history == stored.manifest.history
    assert saved.manifest.history
