"""`robomix rollout`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from robomix.cli import options, serve, terminal
from robomix.errors import ConfigError, require_extra


def rollout(
    run: serve.Run,
    env: Annotated[str | None, Option(help="A Gymnasium id, or metaworld/TASK.")] = None,
    prompt: Annotated[str | None, Option(help="With --env: the instruction.")] = None,
    success_return: Annotated[
        float | None, Option(help="With --env: the return that counts as a success.")
    ] = None,
    tasks: Annotated[Path | None, Option(help="A file of several tasks, instead of --env.")] = None,
    head: serve.Head = None,
    episodes: Annotated[int, Option(help="Episodes per task.")] = 50,
    seed: Annotated[int, Option(help="The first episode's seed; the rest count up.")] = 1_000_000,
    execute: Annotated[
        int | None, Option(help="Steps to execute of each chunk.", show_default="half")
    ] = None,
    max_steps: Annotated[int, Option(help="End an episode here at the latest.")] = 1000,
    parallel: Annotated[int, Option(help="Environments per call of the policy.")] = 10,
    method: serve.Method = "flow",
    temperature: serve.Temperature = 0.0,
    last: serve.Last = False,
    device: serve.Device = "auto",
    trust_factory: serve.TrustFactory = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a trained policy in Gymnasium environments, and report its success per task."""
    require_extra("sim", "torch", "gymnasium")
    from robomix.config import parse
    from robomix.sim.rollout import Schedule, roll_out
    from robomix.sim.tasks import Task, read_tasks

    if tasks is not None and (env, prompt, success_return) == (None, None, None):
        chosen = read_tasks(tasks)
    elif tasks is None and env is not None and prompt is not None:
        task = {"env": env, "prompt": prompt, "success_return": success_return}
        chosen = [parse(Task, task, "the options")]
    else:
        raise ConfigError(
            "Give either --env ID with --prompt TEXT (the task as the dataset words it), or "
            "--tasks FILE, as in examples/metaworld/tasks.json."
        )
    schedule = Schedule(
        episodes=episodes, seed=seed, execute=execute, max_steps=max_steps, parallel=parallel
    )
    policy = serve.load_policy(run, head, method, temperature, seed, last, device, trust_factory)
    report = roll_out(policy, chosen, schedule)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    rows = report["tasks"] + [{"name": "mean", **report["mean"]}] * (len(report["tasks"]) > 1)
    terminal.print_table(
        ["task", "episodes", "success", "95% interval", "mean steps"],
        [
            [
                row["name"],
                row["episodes"],
                f"{row['success_rate']:.1%}",
                "{:.1%} to {:.1%}".format(*row["interval"]),
                f"{row['mean_steps']:.0f}",
            ]
            for row in rows
        ],
    )
