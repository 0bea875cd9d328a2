import json

import pytest

from tests.support.datasets import write_mixture


@pytest.fixture
def check(cli, tmp_path):
    """Check a mixture of these entries, and give the findings."""

    def run(*datasets, flags=(), **fields):
        mixture = write_mixture(tmp_path / "mix.json", datasets, **fields)
        outcome = cli("check", mixture, "--json", *flags)
        findings = json.loads(outcome.out)["findings"]
        assert outcome.code == any(finding["severity"] == "error" for finding in findings)
        assert all(finding[key] for finding in findings for key in ("place", "message", "fix"))
        return findings

    return run


@pytest.fixture
def mend(cli, tmp_path):
    """Give the file that `--write` makes of these entries, once it has passed the check itself."""

    def run(*datasets, flags=(), **fields):
        mixture, mended = (
            write_mixture(tmp_path / "mix.json", datasets, **fields),
            tmp_path / "ok.json",
        )
        cli("check", mixture, "--write", mended, *flags)
        assert cli("check", mended, *(flags or ["--images"])).code == 0
        return mended

    return run
