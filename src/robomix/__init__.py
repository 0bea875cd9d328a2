"""Exact statistics, FAST tokens, a reproducible stream and honest validation for robot mixtures.

The names in `__all__` can be imported without torch. The others, such as `train` and `compare`,
need the `train` extra. Each name is loaded on first use, so `import robomix` is fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robomix.base.errors import ConfigError, DataError, RobomixError, RobomixWarning, TokenError

if TYPE_CHECKING:
    from robomix import sources as sources
    from robomix.bundle import Bundle, fit
    from robomix.integrations import launch
    from robomix.integrations.exporting import export
    from robomix.integrations.opentau.fit_script import fit_fast_tokenizer
    from robomix.mixture import Mixture
    from robomix.policy import ChunkLogitsProcessor as ChunkLogitsProcessor
    from robomix.reports.validation import Validation
    from robomix.serving import Policy
    from robomix.sources import EpisodeSource, MemorySource
    from robomix.stream import Stream
    from robomix.tokenizer import FastProcessor, Tokenizer
    from robomix.tools.cache import cache
    from robomix.tools.check import check
    from robomix.tools.compare import compare as compare
    from robomix.tools.demo import demo
    from robomix.tools.explore import explore
    from robomix.tools.init import init
    from robomix.tools.merge import merge
    from robomix.tools.plan import plan
    from robomix.tools.recipes import recipes
    from robomix.tools.rollout import rollout
    from robomix.tools.serve import serve
    from robomix.tools.view import view
    from robomix.tools.weigh import weigh as weigh
    from robomix.training import load_checkpoint as load_checkpoint
    from robomix.training import train as train
    from robomix.training import validate as validate

__version__ = "0.1.0"

__all__ = [
    "Bundle",
    "ConfigError",
    "DataError",
    "EpisodeSource",
    "FastProcessor",
    "MemorySource",
    "Mixture",
    "Policy",
    "RobomixError",
    "RobomixWarning",
    "Stream",
    "TokenError",
    "Tokenizer",
    "Validation",
    "cache",
    "check",
    "demo",
    "explore",
    "export",
    "fit",
    "fit_fast_tokenizer",
    "init",
    "launch",
    "merge",
    "plan",
    "recipes",
    "rollout",
    "serve",
    "view",
]

_MODULES = {
    "Bundle": "bundle",
    "ChunkLogitsProcessor": "policy",
    "EpisodeSource": "sources",
    "FastProcessor": "tokenizer",
    "MemorySource": "sources",
    "Mixture": "mixture",
    "Policy": "serving",
    "Stream": "stream",
    "Tokenizer": "tokenizer",
    "Validation": "reports.validation",
    "cache": "tools.cache",
    "check": "tools.check",
    "compare": "tools.compare",
    "demo": "tools.demo",
    "explore": "tools.explore",
    "export": "integrations.exporting",
    "fit": "bundle",
    "fit_fast_tokenizer": "integrations.opentau.fit_script",
    "init": "tools.init",
    "launch": "integrations",
    "load_checkpoint": "training",
    "merge": "tools.merge",
    "plan": "tools.plan",
    "recipes": "tools.recipes",
    "rollout": "tools.rollout",
    "serve": "tools.serve",
    "train": "training",
    "validate": "training",
    "view": "tools.view",
    "weigh": "tools.weigh",
}


def __getattr__(name: str) -> Any:
    if name == "sources":
        return import_module("robomix.sources")
    if name not in _MODULES:
        raise AttributeError(f"module 'robomix' has no attribute {name!r}")
    return getattr(import_module(f"robomix.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
