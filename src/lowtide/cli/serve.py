"""`lowtide serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.cli.options import AnthropicUpstream, ConfigFile, Mode, OpenAIUpstream, Preset, run_loop

if TYPE_CHECKING:
    from lowtide.config import Config


def serve(
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 4000.")] = None,
    anthropic_upstream: AnthropicUpstream = None,
    openai_upstream: OpenAIUpstream = None,
    preset: Preset = None,
    mode: Mode = None,
    config: ConfigFile = None,
) -> None:
    """Run the proxy until it is stopped."""
    import logging

    from lowtide.config import load, locate

    upstreams = {"anthropic_upstream": anthropic_upstream, "openai_upstream": openai_upstream}
    settings = load(config, host=host, port=port, preset=preset, mode=mode, **upstreams)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    run_loop(_serve(settings, locate(config)))


async def _serve(config: "Config", file: Path) -> None:
    import asyncio
    import signal

    from lowtide.config import home
    from lowtide.proxy.app import create_app, listening
    from lowtide.store import open_store

    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait for streams to finish
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    async with listening(create_app(config, open_store(home()), file=file), config.host, config.port) as url:
        print(f"lowtide is listening on {url}. Point an agent at it with ANTHROPIC_BASE_URL={url}", flush=True)
        await stop.wait()
