"""The `browse` fixture, which opens a page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update",
    "--allow-file-access-from-files", "--dump-dom",
]  # fmt: skip

# The report's policy forbids any script but its own, so the probe runs in a page that frames it.
_PROBE = """<!doctype html><pre id="result"></pre>
<iframe src="{page}" style="width:{width}px;height:900px;border:0"></iframe>
<script>
window.onload = () => {{
  const view = frames[0], page = view.document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const visible = (selector) => all(selector).filter((element) => element.checkVisibility());
  let found;
  try {{ found = (() => {{ {script} }})(); }} catch (error) {{ found = String(error); }}
  document.getElementById("result").textContent = JSON.stringify(found);
}};
</script>"""


@pytest.fixture
def browse(tmp_path):
    """Open a report in headless Chromium, and give what a script returns there."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on PATH")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []

    def run(report, script, width=1200):
        probe = tmp_path / "probe.html"
        probe.write_text(_PROBE.format(page=report.as_uri(), width=width, script=script))
        profile = f"--user-data-dir={tmp_path / 'profile'}"
        command = [program, *_FLAGS, *as_root, profile, probe.as_uri()]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180).stdout
        return json.loads(html.unescape(re.search(r'<pre id="result">(.*?)</pre>', dom, re.S)[1]))

    return run
