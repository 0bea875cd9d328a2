import json

import pytest

from tests.support.datasets import write_mixture


@pytest.fixture
def check(cli, tmp_path):
    """Check a mixture of these entries, and give the findings."""

    def run(*datasets, **fields):
        outcome = cli("check", write_mixture(tmp_path / "mix.json", datasets, **fields), "--json")
        findings = json.loads(outcome.out)["findings"]
        assert outcome.code == any(finding["severity"] == "error" for finding in findings)
        assert all(finding[key] for finding in findings for key in ("place", "message", "fix"))
        return findings

    return run
