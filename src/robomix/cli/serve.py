"""The commands that let a trained run act: `serve` for robots, and `rollout` in a simulator."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from robomix.base.errors import ConfigError, flush_warnings, listing, require_extra
from robomix.cli import options, terminal

if TYPE_CHECKING:
    from robomix.serving import Policy
    from robomix.serving.rollouts import RolloutReport
    from robomix.serving.server import Server

Run = Annotated[
    Path, Argument(metavar="RUN", help="A run, or one of its checkpoints.", show_default=False)
]
Head = Annotated[
    str | None, Option(help="A dataset's name, or a head's key (robot_type::control_mode).")
]
Method = Annotated[str, Option(help="flow samples from the expert; tokens generates FAST tokens.")]
Temperature = Annotated[float, Option(help="For tokens. 0 takes the likeliest.")]
Last = Annotated[bool, Option("--last", help="Use the last checkpoint, not the best.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1 and so on.")]
TrustFactory = Annotated[
    bool, Option("--trust-factory", help="Import the code that a run of your own policy names.")
]
Factory = Annotated[
    str | None, Option(help="package.module:factory, for a run that was started from an object.")
]


def serve(
    run: Run,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines connect.")] = "127.0.0.1",
    head: Head = None,
    prompt: Annotated[str | None, Option(help="For observations without a prompt.")] = None,
    key: Annotated[
        list[str] | None,
        Option(metavar="ROLE=KEY", help="Where clients keep state, prompt, camera0... Repeatable."),
    ] = None,
    api_key: Annotated[
        str | None, Option(envvar="ROBOMIX_API_KEY", help="Refuse clients without this key.")
    ] = None,
    max_message_mb: Annotated[int, Option(min=1, max=4096, help="Refuse larger messages.")] = 32,
    method: Method = "flow",
    temperature: Temperature = 0.0,
    seed: Annotated[int, Option(help="Starts the policy's random numbers.")] = 0,
    last: Last = False,
    device: Device = "auto",
    trust_factory: TrustFactory = False,
    policy: Factory = None,
) -> None:
    """Serve a trained policy to robot clients over openpi's websocket protocol."""
    require_extra("serve", "torch", "websockets", "msgpack")
    from robomix.serving import KeyMap
    from robomix.serving.server import Server

    if api_key is not None and not (api_key.isascii() and api_key.split() == [api_key]):
        raise ConfigError("The API key must be ASCII text without spaces, and not empty.")
    if not host.strip():
        raise ConfigError("--host is empty. To listen on every interface, give 0.0.0.0.")
    keys = KeyMap.parse(key or [], prompt)
    loaded = _load_policy(run, head, method, temperature, seed, last, device, trust_factory, policy)
    keys.require_roles(loaded.metadata["features"])
    if head is None and len(heads := loaded.bundle.head_keys) > 1:
        terminal.note(f"No --head, so observations need a `dataset`. Heads: {listing(heads)}.")
    loaded.warm_up()
    flush_warnings()
    _run_until_stopped(Server(loaded, keys, api_key, max_message_mb * 2**20), host, port)


def rollout(
    run: Run,
    env: Annotated[str | None, Option(help="A Gymnasium id, or metaworld/TASK.")] = None,
    prompt: Annotated[str | None, Option(help="With --env: the instruction.")] = None,
    success_return: Annotated[
        float | None, Option(help="With --env: the return that counts as a success.")
    ] = None,
    key: Annotated[
        list[str] | None,
        Option(metavar="ROLE=KEY", help="With --env: where it keeps state, camera0... Repeatable."),
    ] = None,
    score: Annotated[
        str | None, Option(help="With --env: the info's key to score by.", show_default="reward")
    ] = None,
    tasks: Annotated[Path | None, Option(help="A file of several tasks, instead of --env.")] = None,
    head: Head = None,
    episodes: Annotated[int, Option(help="Episodes per task.")] = 50,
    seed: Annotated[int, Option(help="The first episode's seed; the rest count up.")] = 1_000_000,
    execute: Annotated[
        int | None, Option(help="Steps to execute of each chunk.", show_default="half")
    ] = None,
    max_steps: Annotated[int, Option(help="End an episode here at the latest.")] = 1000,
    parallel: Annotated[int, Option(help="Environments per call of the policy.")] = 10,
    processes: Annotated[int, Option(help="Spread those over this many other processes.")] = 0,
    videos: Annotated[Path | None, Option(help="A folder to save videos of episodes in.")] = None,
    film: Annotated[
        list[int] | None,
        Option(help="With --videos: an episode's number, from 0. Repeatable.", show_default="0"),
    ] = None,
    method: Method = "flow",
    temperature: Temperature = 0.0,
    last: Last = False,
    device: Device = "auto",
    trust_factory: TrustFactory = False,
    policy: Factory = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a trained policy in Gymnasium environments, and report success and score per task."""
    require_extra("sim", "torch", "gymnasium")
    from robomix.mixture.config import parse
    from robomix.serving import KeyMap
    from robomix.serving.rollouts import Schedule, Task, read_tasks, roll_out

    given = {
        "env": env,
        "prompt": prompt,
        "success_return": success_return,
        "keys": KeyMap.parse(key).sources if key else None,
        "score": score,
    }
    task = {field: value for field, value in given.items() if value is not None}
    if tasks is not None and not task:
        chosen = read_tasks(tasks)
    elif tasks is None and env is not None and prompt is not None:
        chosen = [parse(Task, task, "the options")]
    else:
        raise ConfigError(
            "Give either --env ID with --prompt TEXT (the task as the dataset words it), or "
            "--tasks FILE, as in examples/metaworld/tasks.json."
        )
    if film and videos is None:
        raise ConfigError("--film needs a folder for its videos. Add --videos FOLDER.")
    schedule = Schedule(
        episodes=episodes,
        seed=seed,
        execute=execute,
        max_steps=max_steps,
        parallel=parallel,
        processes=processes,
        videos=videos and videos.expanduser(),
        filmed=film or [0],
    )
    loaded = _load_policy(run, head, method, temperature, seed, last, device, trust_factory, policy)
    flush_warnings()
    report = roll_out(loaded, chosen, schedule)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report)


def _load_policy(
    run: Path,
    head: str | None,
    method: str,
    temperature: float,
    seed: int,
    last: bool,
    device: str,
    trust_factory: bool,
    policy: str | None,
) -> "Policy":
    from robomix.serving import Policy

    return Policy.load(
        run,
        head,
        method=method,
        temperature=temperature,
        seed=seed,
        which="last" if last else "best",
        device=device,
        trust_factory=trust_factory,
        policy=policy,
    )


def _run_until_stopped(server: "Server", host: str, port: int) -> None:
    import asyncio
    import logging
    import signal
    from contextlib import suppress

    from robomix.serving.server import log

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            terminal.note(self.format(record))

    async def listen() -> None:
        stopped = asyncio.Event()
        # Windows has no such handlers; Ctrl-C stops the server there too.
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        async with server.listening(host, port) as address:
            terminal.say(f"Serving on {address}")
            await stopped.wait()

    log.addHandler(Notes())
    log.propagate = False
    with suppress(KeyboardInterrupt):
        asyncio.run(listen())


def _print_report(report: "RolloutReport") -> None:
    rows: list[tuple[str, Any]] = [(task["name"], task) for task in report["tasks"]]
    rows += [("mean", report["mean"])] * (len(rows) > 1)
    terminal.print_table(
        ["task", "episodes", "success", "95% interval", "mean steps", "score", "95% interval"],
        [
            [
                name,
                row["episodes"],
                f"{row['success_rate']:.1%}",
                "{:.1%} to {:.1%}".format(*row["interval"]),
                f"{row['mean_steps']:.0f}",
                f"{row['score']:.4g}",
                "{:.4g} to {:.4g}".format(*ends) if (ends := row["score_interval"]) else "-",
            ]
            for name, row in rows
        ],
    )
    for outcome in (outcome for task in report["tasks"] for outcome in task["outcomes"]):
        if "video" in outcome:
            terminal.say(f"{'Success' if outcome['success'] else 'Failure'}: {outcome['video']}")
