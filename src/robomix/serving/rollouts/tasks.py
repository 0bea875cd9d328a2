"""What to roll out: the tasks file, and making a task's environment."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import gymnasium
from gymnasium.spaces import Box, Dict
from pydantic import Field, field_validator

from robomix.base.errors import ConfigError, RobomixError, require_extra
from robomix.mixture.config import Listed, Section, parse, read_document
from robomix.serving import KeyMap

_METAWORLD = "metaworld/"


class Task(Section):
    """An environment, and what the policy is told in it.

    >>> Task(env="metaworld/push-v3", prompt="push the puck to the goal")
    """

    # A Gymnasium id, `package.module:Id` to import what registers it first, or `metaworld/TASK`.
    env: str = Field(min_length=1)
    # Keyword arguments of the environment.
    options: dict[str, Any] = Field(default_factory=dict)
    # The task's name in the results. The default is `env`.
    name: str | None = None
    # The instruction that the policy gets.
    prompt: str
    # The dataset or head whose units and columns the environment has.
    dataset: str | None = None
    # For an environment that reports no success: the return that counts as one.
    success_return: float | None = None
    # For observations that are dicts: the keys of `state`, `camera0` or a feature, as in serving.
    keys: dict[str, Annotated[list[str], Listed]] = Field(default_factory=dict)
    # An episode's score is the highest value that this reaches: the reward, or a key of the info.
    score: str = Field(default="reward", min_length=1)

    @field_validator("keys")
    @classmethod
    def _known_roles(cls, keys: dict[str, list[str]]) -> dict[str, list[str]]:
        KeyMap(keys)
        if "dataset" in keys:
            raise ValueError(
                "`keys` cannot map the dataset, because an environment is one robot. Set the "
                "task's `dataset` field instead."
            )
        return keys

    @property
    def label(self) -> str:
        return self.name or self.env

    def make(self, *, rendered: bool = False) -> gymnasium.Env[Any, Any]:
        """Create the environment. With `rendered`, its `render` returns RGB arrays."""
        try:
            env = _make(self.env, self.options | ({"render_mode": "rgb_array"} if rendered else {}))
        except RobomixError:
            raise
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot make the environment {self.env!r}: {error}") from None
        observations, actions = env.observation_space, env.action_space
        problem = None
        if not isinstance(observations, Box | Dict):
            problem = f"the observations {observations}, but a rollout needs a Box or a Dict"
        elif not isinstance(actions, Box) or len(actions.shape) != 1:
            problem = f"the actions {actions}, but a rollout needs a Box of one axis"
        if problem:
            env.close()
            raise ConfigError(
                f"{self.env} has {problem}. Register it with a wrapper that gives one."
            )
        return env


class _TasksFile(Section):
    tasks: list[Task] = Field(min_length=1)

    @field_validator("tasks")
    @classmethod
    def _distinct(cls, tasks: list[Task]) -> list[Task]:
        if len({task.label for task in tasks}) < len(tasks):
            raise ValueError("two tasks have the same name. Give each a different `name`.")
        return tasks


def read_tasks(path: Path) -> list[Task]:
    """The tasks of a JSON or YAML file, which holds `{"tasks": [...]}` with `Task`'s fields."""
    return parse_tasks(read_document(path), path)


def parse_tasks(document: object, source: object) -> list[Task]:
    """Validate the content of a tasks file. `source` is its name in error messages."""
    return parse(_TasksFile, document, source).tasks


def _make(name: str, options: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    if name.startswith(_METAWORLD):
        require_extra("sim", "metaworld")
        from robomix.serving.rollouts.metaworld import MetaWorld

        return MetaWorld(name.removeprefix(_METAWORLD), **options)
    # An installed command, unlike `python -m`, does not look for modules in the working directory.
    if ":" in name and os.curdir not in sys.path:
        sys.path.append(os.curdir)
    return gymnasium.make(name, **options)
