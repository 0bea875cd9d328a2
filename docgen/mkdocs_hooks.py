"""Adds files to the site that live outside `docs/`, so that the repository has one copy of each."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[1]
# Each file's path in the repository, and in the site.
_ADDED = {
    "CONTRIBUTING.md": "project/contributing.md",
    "CHANGELOG.md": "project/changelog.md",
    "src/robomix/mixture/config/mixture.schema.json": "reference/mixture.schema.json",
}


def on_files(files: Files, config: Any) -> Files:
    for path, site_path in _ADDED.items():
        text = (_ROOT / path).read_text(encoding="utf-8")
        files.append(File.generated(config, site_path, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point the links that work in the repository at the same files in the site."""
    site_path = page.file.src_uri
    to_site_root = "../" * site_path.count("/")
    to_repository_root = "" if site_path in _ADDED.values() else f"../{to_site_root}"
    for path, target in {"docs/": "", **_ADDED}.items():
        link = re.escape(f"]({to_repository_root}{path}")
        markdown = re.sub(link, f"]({to_site_root}{target}", markdown)
    return markdown
