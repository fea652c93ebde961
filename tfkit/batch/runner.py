"""One run of a command: find the inputs, plan, run what is needed, and report each in order."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tfkit
from tfkit.batch import inputs, plan
from tfkit.batch.console import Console
from tfkit.batch.ledger import Ledger
from tfkit.batch.plan import Job
from tfkit.batch.task import Engine, Request, Task
from tfkit.errors import InputError, TfkitError, UsageError, cause
from tfkit.media.text import to_json
from tfkit.runtime.events import End, by_input
from tfkit.runtime.threads import in_order

Outcome = dict[str, Any] | bytes | Exception
"""An input's record, or its one output if that goes to standard output, or why it failed."""


def run(task: Task, request: Request) -> int:
    """Returns the exit status."""
    with contextlib.ExitStack() as cleanup:
        return _Run(task, request, cleanup).execute()


class _Run:
    def __init__(self, task: Task, request: Request, cleanup: contextlib.ExitStack) -> None:
        self.task, self.request, self.cleanup = task, request, cleanup
        self.formats = {task.formats[name].suffix: name for name in request.formats or list(task.formats)[:1]}
        self.console = Console(request.quiet, request.verbose, request.null)
        cleanup.callback(self.console.close)
        self.ledger: Ledger | None = None
        self.settings = ""
        self.saved_pipes: dict[str, str] = {}

    def execute(self) -> int:
        request, console = self.request, self.console
        jobs = self._plan()
        todo = [job for job in jobs if job.runs]
        console.detail(f"{len(jobs)} inputs, {len(todo)} to do")
        if request.dry_run:
            self._rehearse(jobs)
            console.summarise("to do")
            return int(bool(console.failed))
        outcomes: Iterator[Outcome] = iter(())
        if todo:
            engine = self.task.load()
            console.detail(f"model loaded on {engine.device} in {engine.precision}")
            console.start(len(jobs))
            events = self._watch(engine.stream(map(self._source, todo)))
            if self.ledger or request.json or list(self.formats.values()) != ["txt"]:
                pool = ThreadPoolExecutor(engine.finishers)
                self.cleanup.callback(pool.shutdown, cancel_futures=True)
                pairs = zip(todo, by_input(events), strict=True)
                outcomes = in_order(pool, lambda pair: self._finish(engine, *pair), pairs, engine.finishers)
            else:
                outcomes = (self._print_lines(job, events) for job in todo)
        for job in jobs:
            self._report(job, InputError(job.error) if job.error else next(outcomes) if job.runs else None)
            console.advance()
        console.close()
        console.summarise()
        return int(bool(console.failed))

    def _plan(self) -> list[Job]:
        request, task = self.request, self.task
        if request.files_from == inputs.STDIN and inputs.STDIN in request.inputs:
            raise UsageError("standard input cannot be both a file and the list of files")
        if not request.inputs and request.files_from is None:
            raise UsageError(f"no input: give {task.kinds}, a folder, - for standard input, or --files-from LIST")
        if request.out and os.path.lexists(request.out) and not request.out.is_dir():
            raise UsageError(f"{request.out}: --out takes a folder, and this is a file")
        listed = [] if request.files_from is None else inputs.read_list(request.files_from, request.null)
        found = inputs.find(request.inputs, listed, task.suffixes)
        if request.out:  # read after the search, so that it knows all that another shard wrote meanwhile
            self.ledger = Ledger(request.out)
            found = plan.without_outputs(found, self.ledger)
        if not found:
            places = ", ".join(
                [*request.inputs, *[f"the list {request.files_from}"] * (request.files_from is not None)]
            )
            raise UsageError(f"found no {task.kinds} in {places} (looked for {' '.join(task.suffixes)})")
        if not self.ledger:
            self._check_stdout(len(found))
        every, identities = plan.look_at(found)
        number, shards = request.shard or (1, 1)
        jobs = every[number - 1 :: shards]
        if self.ledger:
            described = json.dumps([tfkit.__version__, type(task).__name__, task.settings()])
            self.settings = hashlib.sha256(described.encode()).hexdigest()[:32]
            plan.name_outputs(every, identities, list(self.formats), self.ledger)
            for job in jobs:
                plan.decide(job, self.ledger, self.settings, request.overwrite)
            try:
                if not request.dry_run:
                    self.ledger.out.mkdir(parents=True, exist_ok=True)
                    self.ledger.tidy()
                task.prepare(self.ledger, {name for job in every for name in job.outputs.values()}, request)
            except OSError as error:
                raise TfkitError(f"{request.out}: cannot write there: {cause(error)}") from error
        return jobs

    def _check_stdout(self, count: int) -> None:
        names = list(self.formats.values())
        if self.request.json:
            if self.request.formats:
                raise UsageError("--json fills standard output, so --format needs --out DIR")
        elif len(names) > 1:
            raise UsageError("several formats need --out DIR")
        elif names != ["txt"] and count > 1:
            raise UsageError(f"{names[0]} for {count} inputs needs --out DIR (or --json for their records)")
        elif self.task.formats[names[0]].binary and sys.stdout.isatty():
            raise UsageError(f"{names[0]} is binary: give --out DIR, or send standard output to a file or a pipe")

    def _source(self, job: Job) -> Any:
        path = job.input.path
        if job.stamp or self.task.streams_pipes:
            return sys.stdin.buffer if path == inputs.STDIN else path
        if path not in self.saved_pipes:
            self.saved_pipes[path] = saved = os.path.join(
                self.cleanup.enter_context(tempfile.TemporaryDirectory()), "pipe"
            )
            try:
                with open(0 if path == inputs.STDIN else path, "rb") as pipe, open(saved, "wb") as file:
                    shutil.copyfileobj(pipe, file)
            except OSError:
                self.saved_pipes[path] = path  # whose decoder then names the cause
        return self.saved_pipes[path]

    def _watch(self, events: Iterator[Any]) -> Iterator[Any]:
        for event in events:
            if not isinstance(event, End):
                self.console.advance(*self.task.progress(event))
            yield event

    def _print_lines(self, job: Job, events: Iterator[Any]) -> Outcome:
        request = self.request
        several = request.files_from is not None or len(request.inputs) > 1 or job.input.searched
        prefix = job.input.path if (several if request.with_filename is None else request.with_filename) else None
        end = End()

        def parts() -> Iterator[Any]:  # what was read before a fault is still printed
            nonlocal end
            while not isinstance(event := next(events), End):
                yield event
            end = event

        for line in self.task.lines(parts()):
            if line or not prefix:
                self.console.line(line, prefix)
        return end.error or b""

    def _finish(self, engine: Engine, job: Job, parts: list[Any] | Exception) -> Outcome:
        if isinstance(parts, Exception):
            return parts
        try:
            result, source = engine.join(parts), self._source(job)
            if not self.ledger and not self.request.json:
                (format,) = self.formats.values()
                return self.task.render(result, format, source)
            record = result.to_dict()
            rendered = {suffix: self.task.render(result, self.formats[suffix], source) for suffix in job.needed}
            stored = to_json(record) if rendered else ""
            for suffix, data in rendered.items():
                self._write(job, suffix, data, stored)
            return record
        except Exception as error:
            return error

    def _write(self, job: Job, suffix: str, data: bytes, record: str) -> None:
        assert self.ledger
        output = job.outputs[suffix]
        # Asked again, since hours may have passed since the plan.
        if not self.request.overwrite and (why := plan.obstacle(job, output, self.ledger)):
            raise InputError(why)
        try:
            self.ledger.write(output, data, suffix, job.input.absolute, job.stamp, self.settings, record)
        except OSError as error:
            raise InputError(f"cannot write {self.ledger.out / output}: {cause(error)}") from error

    def _paths(self, job: Job, suffixes: Sequence[str] | None = None) -> list[str]:
        return [
            os.path.join(self.request.out or "", job.outputs[s])
            for s in (job.outputs if suffixes is None else suffixes)
        ]

    def _report(self, job: Job, outcome: Outcome | None) -> None:
        console, path = self.console, job.input.path
        if outcome is None and self.request.json and self.ledger:
            try:
                outcome = self.ledger.record(next(iter(job.outputs.values())))
            except (OSError, ValueError, IndexError):
                outcome = InputError(f"its rerun record is damaged; delete {self._paths(job)[0]} to have it redone")
        if isinstance(outcome, Exception):
            expected = isinstance(outcome, TfkitError)
            why = cause(outcome) if expected else f"unexpected {type(outcome).__name__}: {cause(outcome)}"
            console.fail(path, why, None if job.error else outcome)
            if self.request.json:
                console.line(to_json({"input": path, "error": why}))
            if getattr(outcome.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise TfkitError("stopped, since the disk is full; the same command will finish the rest")
            return
        console.done += job.runs
        console.current += not job.runs
        console.detail(f"{path}: {'done' if job.runs else 'up to date'}")
        if isinstance(outcome, bytes):
            console.write(outcome)
        elif self.request.json:
            console.line(to_json({"input": path, "outputs": self._paths(job), **(outcome or {})}))
        else:
            for output in self._paths(job):
                console.path(output)

    def _rehearse(self, jobs: list[Job]) -> None:
        """Print what would be written or, without `--out`, what would be read."""
        for job in jobs:
            if job.error:
                self._report(job, InputError(job.error))
                continue
            self.console.done += job.runs
            self.console.current += not job.runs
            if self.request.json:
                self.console.line(
                    to_json({"input": job.input.path, "outputs": self._paths(job), "current": not job.runs})
                )
                continue
            for path in self._paths(job, job.needed) if self.ledger else [job.input.path]:
                self.console.path(path)
