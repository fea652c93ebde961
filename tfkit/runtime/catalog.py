"""Which models exist, and where their files are. Imports nothing heavy until it must download."""

import functools
import hashlib
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tfkit.errors import ModelError, cause

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package; a checkout has it alongside.
WEIGHTS = _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent / "weights"
SPEECH_FILES = ("config.json", "tokenizer.json", "model.safetensors")


@dataclass(frozen=True)
class Entry:
    name: str
    task: str
    summary: str
    terms: str
    default: bool = False
    file: str | None = None
    """A checkpoint in `weights/`."""
    repository: str | None = None
    """The hub repository that holds the model, or the encoder under it."""
    revision: str | None = None
    download_mb: int = 0
    url: str | None = None
    """A published file in another format, converted once into the cache."""
    sha256: str | None = None
    classes: str | None = None
    """A file in `weights/` that names the published model's classes."""

    @property
    def class_names(self) -> list[str]:
        return (WEIGHTS / str(self.classes)).read_text(encoding="utf-8").splitlines()

    @property
    def hub_files(self) -> tuple[str, ...]:
        return SPEECH_FILES if self.task == "transcribe" else ("model.safetensors",)


@functools.cache
def entries() -> dict[str, Entry]:
    table = tomllib.loads((WEIGHTS / "catalog.toml").read_text(encoding="utf-8"))
    return {name: Entry(name, **fields) for name, fields in table.items()}


def default(task: str) -> Entry:
    return next(entry for entry in entries().values() if entry.task == task and entry.default)


def cache_folder() -> Path:
    """Where converted and quantised weights are kept. All of it can be made again."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TFKIT_CACHE") or base / "tfkit")


def find(model: str | os.PathLike[str] | None, task: str) -> Entry | Path | str:
    """What `--model` names: a catalog entry, a local file or folder, or else a hub repository."""
    if model is None:
        return default(task)
    name = os.fspath(model)
    if name not in entries() and os.path.exists(name):
        return Path(name)
    for entry in entries().values():
        if name == entry.name or (name == entry.repository and not entry.file and not entry.url):
            if entry.task != task:
                raise ModelError(f"{name}: this model is for {entry.task}, not {task}")
            return entry
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not name.endswith(".safetensors"):
        return name
    known = ", ".join(entry.name for entry in entries().values() if entry.task == task)
    raise ModelError(f"{name}: no such file or model; the catalog has {known}")


def locate(model: str | os.PathLike[str] | None, task: str) -> Path:
    """The model's weights on this machine, downloaded first if need be."""
    found = find(model, task)
    if isinstance(found, Entry):
        if found.file:
            return WEIGHTS / found.file
        if found.url:
            return cache_folder() / f"{found.name}.safetensors"
        return hub_files(str(found.repository), found.revision, found.hub_files)[-1]
    if isinstance(found, str):
        return hub_files(found, None, SPEECH_FILES if task == "transcribe" else ("model.safetensors",))[-1]
    if found.is_dir():
        held = sorted(found.glob("*.safetensors"))
        return held[0] if len(held) == 1 else found / "model.safetensors"
    return found


def fingerprint(model: str | os.PathLike[str] | None, task: str) -> str:
    """A string that changes when the model's weights do, found without loading them."""
    found = find(model, task)
    if isinstance(found, Entry) and not found.file:
        return f"{found.name}@{found.sha256 or found.revision}"
    path = locate(model, task)
    try:
        status = path.stat()
        if status.st_size > 64 << 20:
            return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise ModelError(f"{path}: {cause(error)}") from error


def is_ready(entry: Entry) -> bool:
    """Whether the model runs with no download."""
    on_hub = entry.repository is None or all(cached(entry.repository, entry.revision, name) for name in entry.hub_files)
    return on_hub and (not entry.url or locate(entry.name, entry.task).exists())


def cached(repository: str, revision: str | None, name: str) -> Path | None:
    """Follows the hub cache's documented layout, since importing the hub's own look-up takes a third of a second."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "models--" + repository.replace("/", "--"))
    if (branch := folder / "refs" / (revision or "main")).is_file():
        revision = branch.read_text(encoding="ascii").strip()
    path = folder / "snapshots" / str(revision) / name
    return path if path.is_file() else None


def _download(repository: str, revision: str | None, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's errors, its HTTP client's and the disk's share no base
        raise ModelError(f"{repository}: cannot download {name}: {cause(error)[:300]}") from error


def hub_files(repository: str, revision: str | None, names: tuple[str, ...]) -> list[Path]:
    """Files of a hub repository. Only those that are not in its cache touch the network."""
    return [cached(repository, revision, name) or _download(repository, revision, name) for name in names]
