"""`robomix export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robomix.base.errors import ConfigError, nearest
from robomix.cli import terminal

# Each target's own options, and the setting that takes its tokenizer.
_OPTIONS = {
    "openpi": ["--head"],
    "lerobot": ["--head"],
    "opentau": ["--hold-out", "--partial"],
    "hub": ["--repo-id", "--public"],
}
_TOKENIZER_SETTINGS = {
    "openpi": "fast_tokenizer_path",
    "lerobot": "policy.action_tokenizer_name",
    "opentau": "policy.discrete_action_tokenizer_path",
}


def export(
    bundle: Annotated[Path, Argument(help="A bundle, or a run of a LeRobot policy.")],
    to: Annotated[str, Option(help="openpi, lerobot, opentau or hub.", show_default=False)],
    out: Annotated[
        Path | None, Option(help="The folder to write.", show_default="BUNDLE/export/TO")
    ] = None,
    head: Annotated[str | None, Option(help="Only this head, or the one for this dataset.")] = None,
    hold_out: Annotated[
        bool, Option("--hold-out", help="opentau: list only the training episodes.")
    ] = False,
    partial: Annotated[
        bool, Option("--partial", help="opentau: leave out entries that it cannot express.")
    ] = False,
    repo_id: Annotated[str | None, Option(help="hub: the repository, OWNER/NAME.")] = None,
    public: Annotated[bool, Option("--public", help="hub: make a new repository public.")] = False,
    trust_factory: Annotated[
        bool, Option("--trust-factory", help="lerobot: run the code of a pi0_fast run's tokenizer.")
    ] = False,
) -> None:
    """Write a bundle's tokenizer, statistics or mixture for another trainer, or push it."""
    from robomix.bundle import Bundle
    from robomix.integrations import lerobot, openpi, opentau
    from robomix.integrations.export import Export, hub, write_export

    given = {"--head": head, "--hold-out": hold_out, "--partial": partial}
    target = _checked(to, given | {"--repo-id": repo_id, "--public": public})
    source = bundle.expanduser()
    out = source / "export" / target if out is None else out.expanduser()
    marks = ("checkpoints", "checkpoint.json", "pretrained_model")
    if any((source / mark).exists() for mark in marks):
        return _export_policy(source, target, out, head, trust_factory)
    loaded = Bundle.load(source)
    if target == "hub":
        made = Export(hub.repository(loaded, repo_id or ""))
    elif target == "opentau":
        made = opentau.export_bundle(loaded, hold_out=hold_out, partial=partial)
    else:
        made = (openpi if target == "openpi" else lerobot).export_bundle(loaded, head)
    files = write_export(out, made, loaded)
    if target == "hub":
        address = hub.push(files, repo_id or "", private=not public)
        return terminal.say(f"Pushed {out} to {address}")
    if target == "opentau":
        terminal.say(f"Wrote {out / 'mixture.json'}. Set action_chunk to {loaded.chunk_size}.")
    else:
        _print_heads(made.heads, out)
    return terminal.say(f"Set {_TOKENIZER_SETTINGS[target]} to {out / 'tokenizer'}")


def _checked(to: str, given: dict[str, object]) -> str:
    target = to.strip().lower()
    if target not in _OPTIONS:
        raise ConfigError(f"There is no target {to!r}. {nearest(target, list(_OPTIONS))}")
    if stray := [flag for flag, value in given.items() if value and flag not in _OPTIONS[target]]:
        raise ConfigError(f"{stray[0]} does not go with --to {target}. Leave it out.")
    if target == "hub" and not given["--repo-id"]:
        raise ConfigError("--to hub needs --repo-id OWNER/NAME.")
    return target


def _export_policy(run: Path, target: str, out: Path, head: str | None, is_trusted: bool) -> None:
    from robomix.integrations.export import write_export
    from robomix.integrations.lerobot import export_run

    if target != "lerobot":
        raise ConfigError(f"{run} is a training run. For --to {target}, give its bundle's folder.")
    bundle, made = export_run(run, head, is_trusted=is_trusted)
    write_export(out, made, bundle)
    _print_heads(made.heads, out)


def _print_heads(paths: dict[str, str], out: Path) -> None:
    terminal.print_table(["head", "written"], [[key, out / p] for key, p in paths.items()], left=2)
