"""`robomix serve`."""

import logging
from typing import Annotated

from robomix.base.errors import require_extra
from robomix.cli import options, terminal
from robomix.cli.options import option


def serve(
    run: options.RunArgument,
    port: Annotated[
        int, option("N", "The port to listen on. 0 takes any free port.", min=0, max=65535)
    ] = 8000,
    host: Annotated[
        str, option("ADDRESS", "The interface to listen on. 0.0.0.0 lets other machines connect.")
    ] = "127.0.0.1",
    head: options.Head = None,
    prompt: Annotated[
        str | None, option("TEXT", "The prompt for observations that have none.")
    ] = None,
    key: Annotated[
        list[str] | None,
        option(
            "ROLE=KEY",
            "The key under which clients send the state, the prompt, camera0 and so on. "
            "Can be repeated.",
        ),
    ] = None,
    api_key: Annotated[
        str | None,
        option(
            "KEY",
            "Refuse clients that do not send this key.",
            default="the variable ROBOMIX_API_KEY, if it is set",
            envvar="ROBOMIX_API_KEY",
        ),
    ] = None,
    max_message_mb: Annotated[
        int, option("N", "Refuse messages that are larger than this many MiB.", min=1, max=4096)
    ] = 32,
    seed: Annotated[int, option("N", "The seed of the policy's sampling.")] = 0,
    method: options.Method = "flow",
    temperature: options.Temperature = 0.0,
    last: options.Last = False,
    device: options.Device = "auto",
    trust_factory: options.TrustFactory = False,
    policy: options.Factory = None,
) -> None:
    """Serve a trained policy to robots over openpi's websocket protocol.

    It needs the `serve` extra, and runs until you stop it.

    Examples:
        robomix serve run --head so101_follower::joint --prompt "pick up the cube"
        robomix serve run --port 9000 --key state=observation/joints
    """
    require_extra("serve", "torch", "websockets", "msgpack")
    import robomix
    from robomix.serving import KeyMap
    from robomix.serving.server import log

    log.handlers = [_LogToTerminal()]
    log.propagate = False
    robomix.serve(
        run,
        head,
        host=host,
        port=port,
        prompt=prompt,
        keys=KeyMap.parse(key or []).sources,
        api_key=api_key,
        max_message_mb=max_message_mb,
        on_ready=lambda address: terminal.say(f"Serving on {address}"),
        method=method,
        temperature=temperature,
        seed=seed,
        which="last" if last else "best",
        device=device,
        trust_factory=trust_factory,
        policy=policy,
    )


class _LogToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.note(self.format(record))
