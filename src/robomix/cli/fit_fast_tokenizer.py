"""`robomix fit-fast-tokenizer`: the command line of OpenTau's script of that name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from robomix.base.errors import flush_warnings, warn
from robomix.cli import options, terminal
from robomix.cli.fit import print_fit
from robomix.cli.options import flag, option

COMMAND = "fit-fast-tokenizer"

_WHY_IGNORED = {
    "--max-state-dim": "the state is never padded",
    "--max-token-length": "runs of zeros are folded first, so merges need no cap",
    "--dataloader-batch-size": "chunks are cut from arrays, with no data loader",
    "--num-workers": "the work runs on threads, one per core",
    "--use-mixture-dataloader": "chunks are always drawn as training draws them",
    "--log-level": "progress and warnings always go to stderr",
}
_IGNORED = "Accepted for OpenTau's script, and ignored."


def routed(args: Sequence[str]) -> list[str]:
    """Route the flags of OpenTau's script to this command, after `robomix` or `robomix fit`."""
    first = args[0] if args else ""
    has_script_flags = any(arg.partition("=")[0] == "--mixture-json" for arg in args)
    if first == "fit_fast_tokenizer" or (has_script_flags and first == "fit"):
        return [COMMAND, *args[1:]]
    return [COMMAND, *args] if has_script_flags and first.startswith("-") else list(args)


def fit_fast_tokenizer(
    mixture_json: Annotated[Path, option("FILE", "The mixture file.")],
    out_dir: Annotated[Path, option("DIR", "The tokenizer's folder.", "--out", "--out-dir")],
    chunk_size: Annotated[int, option("N", "Steps per action chunk.")],
    total_chunks: Annotated[int, option("N", "How many chunks to fit on.")] = 1_000_000,
    action_dim: Annotated[int, option("N", "The policy's max_action_dim.")] = 32,
    vocab_size: Annotated[int, option("N", "The number of token ids.")] = 2048,
    scale: Annotated[float, option("X", "A higher scale gives less error and more tokens.")] = 10,
    seed: Annotated[int, option("N", "The seed of the split and of all sampling.")] = 0,
    config_version: Annotated[int, option("N", "The policy's config_version, 0 or 1.")] = 1,
    per_head_norm: Annotated[
        bool,
        flag(
            "--per-head-norm/--no-per-head-norm",
            "Normalize each head by its range, or all datasets by one range.",
        ),
    ] = True,
    pilot: Annotated[
        bool, flag("--pilot", "Fit on at most 50,000 chunks, and write to pilot/ in the folder.")
    ] = False,
    skip_fit: Annotated[bool, flag("--skip-fit", "Write only the report.")] = False,
    skip_broken: options.SkipBroken = False,
    as_json: options.JsonFlag = False,
    max_state_dim: Annotated[int | None, option("N", _IGNORED)] = None,
    max_token_length: Annotated[int | None, option("N", _IGNORED)] = None,
    dataloader_batch_size: Annotated[int | None, option("N", _IGNORED)] = None,
    num_workers: Annotated[int | None, option("N", _IGNORED)] = None,
    use_mixture_dataloader: Annotated[
        bool | None, flag("--use-mixture-dataloader", _IGNORED)
    ] = None,
    log_level: Annotated[str | None, option("LEVEL", _IGNORED)] = None,
) -> None:
    """Fit a tokenizer with the flags of OpenTau's script.

    This is `robomix fit --for opentau`, with the flags, the output folder and the report of
    OpenTau's fit_fast_tokenizer.py.

    Examples:
        robomix fit-fast-tokenizer --mixture-json mixture.json --out-dir tokenizer --chunk-size 50
    """
    from robomix.integrations.opentau import fit_script

    ignored = (
        max_state_dim,
        max_token_length,
        dataloader_batch_size,
        num_workers,
        use_mixture_dataloader,
        log_level,
    )
    for (name, reason), value in zip(_WHY_IGNORED.items(), ignored, strict=True):
        if value is not None:
            warn(f"{name} has no effect here: {reason}.")
    echoed = {
        "max_token_length": max_token_length,
        "dataloader_batch_size": dataloader_batch_size,
        "num_workers": num_workers,
    }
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
        echoed={name: value for name, value in echoed.items() if value is not None},
    )
    bundle = fit_script.run(call)
    if as_json:
        terminal.print_json(call.read_report())
    elif bundle:
        print_fit(bundle.report, call.folder / fit_script.BUNDLE)
        terminal.say(f"Set policy.discrete_action_tokenizer_path to {call.folder}")
    else:
        terminal.say(f"Fitted nothing, as asked. The report is {call.folder / 'fit_report.json'}")
