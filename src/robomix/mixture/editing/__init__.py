"""Changing a mixture file as a person would, with its comments, order and layout kept."""

from robomix.mixture.editing.episodes import EpisodeEdit, Proposal, ids_by_episode, propose
from robomix.mixture.editing.mixture_file import MixtureFile
from robomix.mixture.editing.patching import Rearranged, UnsafeEditError, patched
from robomix.mixture.editing.placing import episode_fields, with_episode_fields
from robomix.mixture.editing.spelling import value_text
from robomix.mixture.editing.yaml_text import YamlText

__all__ = [
    "EpisodeEdit",
    "MixtureFile",
    "Proposal",
    "Rearranged",
    "UnsafeEditError",
    "YamlText",
    "episode_fields",
    "ids_by_episode",
    "patched",
    "propose",
    "value_text",
    "with_episode_fields",
]
