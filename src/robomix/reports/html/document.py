"""The type of the JSON that a page is drawn from."""

from collections.abc import Mapping
from typing import Any

Document = Mapping[str, Any]
"""A JSON object that a command prints or stores. The code that produces it declares its keys."""
