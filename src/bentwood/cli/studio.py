"""`bentwood studio`."""

import webbrowser
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from bentwood.cli import options
from bentwood.cli.bend_options import CriticName, Factory, GeneratorName
from bentwood.core.errors import extra
from bentwood.core.messages import say
from bentwood.models import BUILTIN


@options.grouped("model", partial(options.model_options, model=BUILTIN))
def studio(
    model: options.Model,
    generator: GeneratorName = None,
    factory: Factory = None,
    autoencoder: Annotated[
        str, Option(help="For photographs and video: a VAE's hub name, folder or file.")
    ] = BUILTIN,
    critic: CriticName = None,
    detector: options.DetectorFile = None,
    out: options.Folder = Path("out"),
    port: Annotated[int, Option(help="On this machine; 0 takes the first free one from 7860.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
) -> None:
    """Guide and bend on a local web page. It opens on the built-in models; Ctrl-C stops it."""
    extra("gradio", "studio")
    say("Loading the models.")
    from bentwood.studio.bench import Bench
    from bentwood.studio.server import serving
    from bentwood.studio.studio import Studio

    generator = generator or (None if factory else BUILTIN)
    settings = replace(model.settings, detector=detector)
    bench = Bench(settings, generator, factory, autoencoder, critic, model.device, model.offload)
    with (
        suppress(KeyboardInterrupt),
        Studio(bench, out / "studio") as opened,
        serving(opened, port) as address,
    ):
        print(address, flush=True)
        if browser:
            webbrowser.open(address)
        opened.work()
