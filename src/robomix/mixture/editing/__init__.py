"""Changing a mixture file as a person would, with its comments, order and layout kept."""

from robomix.mixture.editing.copying import changed_copy
from robomix.mixture.editing.episodes import EpisodeEdit, Proposal, edits_of, propose
from robomix.mixture.editing.mixture_file import MixtureFile
from robomix.mixture.editing.patching import Rearranged, UnsafeEditError, patched
from robomix.mixture.editing.placing import with_episode_fields
from robomix.mixture.editing.spelling import value_text
from robomix.mixture.editing.yaml_text import YamlText

__all__ = [
    "EpisodeEdit",
    "MixtureFile",
    "Proposal",
    "Rearranged",
    "UnsafeEditError",
    "YamlText",
    "changed_copy",
    "edits_of",
    "patched",
    "propose",
    "value_text",
    "with_episode_fields",
]
