"""What to roll out: the tasks file, and making a task's environment."""

import os
import sys
from pathlib import Path
from typing import Any

import gymnasium
from pydantic import Field, field_validator

from robomix.config import Section, parse, read_document
from robomix.errors import ConfigError, RobomixError, require_extra

_METAWORLD = "metaworld/"


class Task(Section):
    """An environment, and what the policy is told in it.

    >>> Task(env="metaworld/push-v3", prompt="push the puck to the goal")
    """

    # A Gymnasium id, `package.module:Id` to import what registers it first, or `metaworld/TASK`.
    env: str = Field(min_length=1)
    # Keyword arguments of the environment.
    options: dict[str, Any] = Field(default_factory=dict)
    # What the results call it; by default `env`.
    name: str | None = None
    # The instruction that the policy gets.
    prompt: str
    # The dataset or head whose units and columns the environment has.
    dataset: str | None = None
    # For an environment that reports no success: the return that counts as one.
    success_return: float | None = None

    @property
    def label(self) -> str:
        return self.name or self.env

    def make(self) -> gymnasium.Env[Any, Any]:
        """A new environment, with flat continuous observations and actions."""
        try:
            env = _make(self.env, self.options)
        except RobomixError:
            raise
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot make the environment {self.env!r}: {error}") from None
        for role, space in (("observations", env.observation_space), ("actions", env.action_space)):
            if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
                env.close()
                raise ConfigError(
                    f"{self.env} has the {role} {space}, but a rollout needs a Box of one axis. "
                    "Register the environment with a wrapper that gives one."
                )
        return env


class _TasksFile(Section):
    tasks: list[Task] = Field(min_length=1)

    @field_validator("tasks")
    @classmethod
    def _distinct(cls, tasks: list[Task]) -> list[Task]:
        if len({task.label for task in tasks}) < len(tasks):
            raise ValueError("two tasks go by one name. Give each a `name` of its own.")
        return tasks


def read_tasks(path: Path) -> list[Task]:
    """The tasks of a JSON or YAML file, which holds `{"tasks": [...]}` with `Task`'s fields."""
    return parse(_TasksFile, read_document(path), path).tasks


def _make(name: str, options: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    if name.startswith(_METAWORLD):
        require_extra("sim", "metaworld")
        from robomix.sim.metaworld import MetaWorld

        return MetaWorld(name.removeprefix(_METAWORLD), **options)
    # An installed command, unlike `python -m`, does not look for modules in the working directory.
    if ":" in name and os.curdir not in sys.path:
        sys.path.append(os.curdir)
    return gymnasium.make(name, **options)
