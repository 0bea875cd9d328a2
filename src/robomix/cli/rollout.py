"""`robomix rollout`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from robomix.base.errors import ConfigError
from robomix.cli import options, terminal
from robomix.cli.options import option

if TYPE_CHECKING:
    from robomix.serving.rollouts import RolloutReport


def rollout(
    run: options.RunArgument,
    env: Annotated[str | None, option("ID", "A Gymnasium id, or metaworld/TASK.")] = None,
    prompt: Annotated[str | None, option("TEXT", "With --env: the policy's instruction.")] = None,
    success_return: Annotated[
        float | None, option("X", "With --env: the return that counts as a success.")
    ] = None,
    key: Annotated[
        list[str] | None,
        option(
            "ROLE=KEY",
            "With --env: the key under which its observations hold the state, camera0 and so on. "
            "Can be repeated.",
        ),
    ] = None,
    score: Annotated[
        str | None,
        option(
            "KEY", "With --env: the key of its info dict to score episodes by.", default="reward"
        ),
    ] = None,
    tasks: Annotated[
        Path | None, option("FILE", "A file of several tasks, instead of --env.")
    ] = None,
    head: options.Head = None,
    episodes: Annotated[int, option("N", "How many episodes to play of each task.")] = 50,
    seed: Annotated[int, option("N", "The first episode's seed. Later ones count up.")] = 1_000_000,
    execute: Annotated[
        int | None,
        option("N", "How many steps of each chunk to execute.", default="half, up to 0.4 s"),
    ] = None,
    max_steps: Annotated[int, option("N", "End an episode after this many steps.")] = 1000,
    parallel: Annotated[
        int, option("N", "How many environments share one call of the policy.")
    ] = 10,
    processes: Annotated[
        int, option("N", "Run the environments in this many worker processes.")
    ] = 0,
    videos: Annotated[Path | None, option("DIR", "Save videos of episodes in this folder.")] = None,
    film: Annotated[
        list[int] | None,
        option(
            "N", "With --videos: an episode to save, counted from 0. Can be repeated.", default="0"
        ),
    ] = None,
    method: options.Method = "flow",
    temperature: options.Temperature = 0.0,
    last: options.Last = False,
    device: options.Device = "auto",
    trust_factory: options.TrustFactory = False,
    policy: options.Factory = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a trained policy in a simulator, and report its success.

    It plays Gymnasium environments, and needs the `sim` extra.

    Examples:
        robomix rollout run --env metaworld/push-v3 --prompt "push the puck to the goal"
        robomix rollout run --tasks tasks.json --episodes 20 --videos videos
    """
    import robomix
    from robomix.serving import KeyMap

    given = {
        "env": env,
        "prompt": prompt,
        "success_return": success_return,
        "keys": KeyMap.parse(key).sources if key else None,
        "score": score,
    }
    task = {field: value for field, value in given.items() if value is not None}
    has_only_a_file = tasks is not None and not task
    has_only_a_task = tasks is None and env is not None and prompt is not None
    if not (has_only_a_file or has_only_a_task):
        raise ConfigError(
            "Give either --env ID with --prompt TEXT (the task's text in the dataset), or "
            "--tasks FILE, as in examples/metaworld/tasks.json."
        )
    report = robomix.rollout(
        run,
        tasks or task,
        head,
        episodes=episodes,
        execute=execute,
        max_steps=max_steps,
        parallel=parallel,
        processes=processes,
        videos=videos,
        film=film or (),
        method=method,
        temperature=temperature,
        seed=seed,
        which="last" if last else "best",
        device=device,
        trust_factory=trust_factory,
        policy=policy,
    )
    if as_json:
        terminal.print_json(report, indent=2)
    else:
        _print_report(report)


def _print_report(report: "RolloutReport") -> None:
    rows = [_row(task["name"], task) for task in report["tasks"]]
    if len(rows) > 1:
        rows.append(_row("mean", report["mean"]))
    terminal.print_table(
        ["task", "episodes", "success", "95% interval", "mean steps", "score", "95% interval"], rows
    )
    for task in report["tasks"]:
        for outcome in task["outcomes"]:
            if "video" in outcome:
                verdict = "Success" if outcome["success"] else "Failure"
                terminal.say(f"{verdict}: {outcome['video']}")


def _row(name: str, result: Any) -> list[object]:
    score_interval = result["score_interval"]
    return [
        name,
        result["episodes"],
        f"{result['success_rate']:.1%}",
        "{:.1%} to {:.1%}".format(*result["interval"]),
        f"{result['mean_steps']:.0f}",
        f"{result['score']:.4g}",
        "{:.4g} to {:.4g}".format(*score_interval) if score_interval else "-",
    ]
