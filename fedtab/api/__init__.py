"""`fedtab.train` and `fedtab.check`: the commands, for a notebook or a script."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fedtab.api.arguments import Data, PathName, arguments, place
from fedtab.api.progress import Progress
from fedtab.base.command import Command
from fedtab.errors import RunError, UsageError, counted
from fedtab.prediction import Model, load

__all__ = ["Findings", "Model", "check", "train"]


def train(
    data: Data | None = None,
    config: Mapping[str, Any] | None = None,
    out: PathName | None = None,
    on: str | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
    *,
    study: PathName | None = None,
    init_from: Model | PathName | None = None,
    resume: Model | PathName | None = None,
    simulate: bool = False,
    verbose: bool = True,
) -> Model:
    """Train one model on the sites' tables, as `fedtab run` does, and return the finished run.

    `data` is a data folder, or a dict of site names to DataFrames. In its place, `on` names the
    connection of a running deployment. `config` has run-config keys, with dashes or underscores.
    `on_round` gets each round's line of `history` as a dict; an exception in it stops the run.

    Raises `UsageError` if nothing was started, and `RunError` if the run failed.
    """
    if not (on_round is None or callable(on_round)):
        raise UsageError(f"on_round must be a function, not {type(on_round).__name__}.")
    places = {"out": out, "study": study, "init-from": init_from, "resume": resume}
    options = [place(name, path) for name, path in places.items() if path is not None]
    options += ["--simulate"] if simulate else []

    def failure(reason: str) -> RunError:
        error = RunError(reason)
        error.folder = progress.folder
        return error

    with Progress(verbose, on_round) as progress, Command() as command:
        given = arguments(data, on, config, command.scratch)
        command.run("run", *options, *given, listen=progress, failure=failure)
    if progress.folder is None:
        raise RunError("the run named no folder. Is the checkout in this folder an older fedtab?")
    return load(progress.folder)


@dataclass(frozen=True, repr=False)
class Findings:
    ok: bool
    problems: list[str]
    warnings: list[str]
    details: dict[str, Any]
    """All that `fedtab check --json` prints."""

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        sites = counted(len(self.details["sites"]), "site")
        verdict = f"The tables of {sites} will train together: {self.details['task']}."
        lines = [verdict if self.ok else "The tables won't train together."]
        lines += [f"error: {problem}" for problem in self.problems]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


def check(
    data: Data | None = None,
    config: Mapping[str, Any] | None = None,
    on: str | None = None,
    *,
    study: PathName | None = None,
) -> Findings:
    """Say whether the sites' tables will train together. Arguments are as for `train`."""
    found: dict[str, Any] = {}
    with Command() as command:
        options = [] if study is None else [place("study", study)]
        given = arguments(data, on, config, command.scratch)
        command.run(
            "check", *options, *given, listen=lambda _, e: found.update(e.get("findings", {}))
        )
    return Findings(found["ok"], found["problems"], found["warnings"], found)
