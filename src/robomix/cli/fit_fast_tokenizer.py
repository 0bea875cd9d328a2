"""`robomix fit-fast-tokenizer`: the command line of OpenTau's script of that name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from robomix.base.errors import flush_warnings, warn
from robomix.cli import options, terminal
from robomix.cli.fit import print_fit

COMMAND = "fit-fast-tokenizer"

_WHY_IDLE = {
    "--max-state-dim": "the state is never padded",
    "--max-token-length": "runs of zeros are folded first, so merges need no cap",
    "--dataloader-batch-size": "chunks are cut from arrays, with no data loader",
    "--num-workers": "the work runs on threads, one per core",
    "--use-mixture-dataloader": "chunks are always drawn as training draws them",
    "--log-level": "progress and warnings always go to stderr",
}
_IDLE = Option(help="Accepted; has no effect.", show_default=False)


def routed(args: Sequence[str]) -> list[str]:
    """Send the script's command line here, whether it follows `robomix` or `robomix fit`."""
    first = args[0] if args else ""
    is_scripts = any(arg.partition("=")[0] == "--mixture-json" for arg in args)
    if first == "fit_fast_tokenizer" or (is_scripts and first == "fit"):
        return [COMMAND, *args[1:]]
    return [COMMAND, *args] if is_scripts and first.startswith("-") else list(args)


def fit_fast_tokenizer(
    mixture_json: Annotated[Path, Option(help="The mixture file.", show_default=False)],
    out_dir: Annotated[Path, Option(help="The tokenizer's folder.", show_default=False)],
    chunk_size: Annotated[int, Option(help="Steps per action chunk.", show_default=False)],
    total_chunks: Annotated[int, Option(help="Chunks to fit on.")] = 1_000_000,
    action_dim: Annotated[int, Option(help="The policy's max_action_dim.")] = 32,
    vocab_size: Annotated[int, Option(help="Number of token ids.")] = 2048,
    scale: Annotated[float, Option(help="More gives less error and more tokens.")] = 10,
    seed: Annotated[int, Option(help="Decides the split and all sampling.")] = 0,
    config_version: Annotated[int, Option(help="The policy's, 0 or 1.")] = 1,
    per_head_norm: Annotated[bool, Option(help="One range per head, or one for all.")] = True,
    pilot: Annotated[bool, Option("--pilot", help="At most 50,000 chunks, into pilot/.")] = False,
    skip_fit: Annotated[bool, Option("--skip-fit", help="Write only the report.")] = False,
    skip_broken: options.SkipBroken = False,
    max_state_dim: Annotated[int | None, _IDLE] = None,
    max_token_length: Annotated[int | None, _IDLE] = None,
    dataloader_batch_size: Annotated[int | None, _IDLE] = None,
    num_workers: Annotated[int | None, _IDLE] = None,
    use_mixture_dataloader: Annotated[
        bool | None, Option("--use-mixture-dataloader", help=_IDLE.help)
    ] = None,
    log_level: Annotated[str | None, _IDLE] = None,
) -> None:
    """`fit --for opentau`, with the flags, output folder and report of OpenTau's script."""
    from robomix.integrations.opentau import fit_script

    idle = (max_state_dim, max_token_length, dataloader_batch_size, num_workers)
    for flag, value in zip(_WHY_IDLE, (*idle, use_mixture_dataloader, log_level), strict=True):
        if value is not None:
            warn(f"{flag} has no effect here: {_WHY_IDLE[flag]}.")
    if not per_head_norm:
        warn("--no-per-head-norm fits on one range for all, but OpenTau trains with one per head.")
    flush_warnings()
    call = fit_script.Call(
        mixture_json=mixture_json,
        out_dir=out_dir,
        chunk_size=chunk_size,
        total_chunks=total_chunks,
        action_dim=action_dim,
        vocab_size=vocab_size,
        scale=scale,
        seed=seed,
        config_version=config_version,
        per_head_norm=per_head_norm,
        pilot=pilot,
        skip_fit=skip_fit,
        skip_broken=skip_broken,
        echoed={
            "max_token_length": 64 if max_token_length is None else max_token_length,
            "dataloader_batch_size": 256
            if dataloader_batch_size is None
            else dataloader_batch_size,
            "num_workers": 8 if num_workers is None else num_workers,
        },
    )
    if bundle := fit_script.run(call):
        print_fit(bundle.report, call.folder / fit_script.BUNDLE)
        terminal.say(f"Set policy.discrete_action_tokenizer_path to {call.folder}")
    else:
        terminal.say(f"Fitted nothing, as asked. The report is {call.folder / 'fit_report.json'}")
