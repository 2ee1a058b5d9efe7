"""`bentwood study`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bentwood.core.messages import say


def study(
    folder: Annotated[Path, Argument(help="The folder of a finished evaluation.")] = Path("eval"),
    method: Annotated[str | None, Option(help="By default, the evaluation's first.")] = None,
    baseline: Annotated[
        str | None, Option(help="What it stands against; plain by default.")
    ] = None,
    most_different: Annotated[
        int | None, Option(help="Show only this many pairs, the most different ones.")
    ] = None,
    port: Annotated[int, Option(help="On this machine; 0 takes a free one.")] = 7861,
    results: Annotated[
        bool, Option("--results", help="Print the rates of the folder's studies, and stop.")
    ] = False,
) -> None:
    """Let people vote, blind, on an evaluation's pairs. Ctrl-C stops, and prints the rates."""
    from bentwood.evaluation.study.server import StudyServer
    from bentwood.evaluation.study.study import Study

    chosen = Study(folder, method, baseline)
    if results:
        print(*chosen.results(), sep="\n\n")
        return
    with StudyServer(chosen, port) as server:
        same = chosen.begin(most_different)
        left_out = f"; {same} identical ones are left out" * bool(same)
        say(f"{len(chosen.cases)} pairs{left_out}.")
        with suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            server.serve_forever()
    print(chosen.tally())
