"""Weights from the Hugging Face hub or from a folder: safetensors only, and never any code."""

import hashlib
import re
import textwrap
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import yaml

from advsynth.errors import ModelUnavailableError
from advsynth.offline import silence

ANSWER_WITHIN_S = 8.0

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_SHARD = re.compile(r"-of-(\d+)\.safetensors$")
_WANTED = ["config.json", "preprocessor_config.json", "README.md", "model*.safetensors", "model.safetensors.index.json"]


@dataclass(frozen=True, slots=True)
class ModelFiles:
    """A model on this machine's disk.

    Attributes:
        name: The hub id, or the last part of a local folder's path.
        folder: Holds the weights (``model.safetensors`` on the hub) and any ``config.json``.
        revision: The hub's commit, or a hash of a local folder's weights and configuration.
        licence: As the model's own card states it; None where it states none.
    """

    name: str
    folder: Path
    revision: str
    licence: str | None


def is_hub_id(name: str) -> bool:
    """Whether `name` has the form ``owner/model``."""
    return _HUB_ID.fullmatch(name) is not None


def fetch_model(name: str | Path, *, revision: str | None = None, ways_out: str = "") -> ModelFiles:
    """The files of a local model folder or a hub id. The hub is asked only for what is not on disk yet.

    Args:
        revision: The hub commit to fetch; by default the one on disk, else the newest.
        ways_out: What the user can do instead; it ends the error's message.

    Raises:
        ModelUnavailableError: Within `ANSWER_WITHIN_S` if the hub is unreachable, silent or refuses.
    """
    found = find_on_disk(name, revision=revision)
    # Other programs leave the card, and so the licence, out of the hub's cache. It is worth one try.
    if found and ((found.folder / "README.md").is_file() or Path(name).expanduser().is_dir()):
        return found
    try:
        return _download(str(name), found.revision if found else revision)
    except ModelUnavailableError as error:
        if found:
            return found
        raise ModelUnavailableError(f"cannot load the model {name}: {error}. {ways_out}".strip()) from error


def find_on_disk(name: str | Path, *, revision: str | None = None) -> ModelFiles | None:
    """The model if it is a local folder or wholly in the hub's local cache. Never uses the network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return _local(folder.resolve()) if _has_weights(folder) else None
    if not is_hub_id(str(name)):
        return None
    silence("huggingface")
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(str(name), revision=revision, allow_patterns=_WANTED, local_files_only=True))
    except (OSError, ValueError):
        return None
    return _snapshot(str(name), folder) if _has_weights(folder) else None


def _download(name: str, revision: str | None) -> ModelFiles:
    if Path(name).expanduser().is_dir():
        raise ModelUnavailableError("the folder holds no whole .safetensors weights (pickled ones are never loaded)")
    if not is_hub_id(name):
        raise ModelUnavailableError("it is neither a folder nor a hub id of the form owner/model")
    from huggingface_hub import snapshot_download

    try:
        _knock(name, revision)
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=_WANTED))
    except Exception as error:  # The client raises its HTTP library's errors, which differ between its versions.
        raise ModelUnavailableError(_reason(error)) from error
    if not _has_weights(folder):
        raise ModelUnavailableError("the hub has no safetensors weights for it (pickled ones are never loaded)")
    return _snapshot(name, folder)


def _knock(name: str, revision: str | None) -> None:
    """Ask for one small file, under a deadline of our own: the client's timeouts miss DNS and may be set to days."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    answer: Future[object] = Future()

    def ask() -> None:
        try:
            url = hf_hub_url(name, "config.json", revision=revision)
            answer.set_result(get_hf_file_metadata(url, timeout=2 * ANSWER_WITHIN_S))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    answer.result(ANSWER_WITHIN_S)


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"the hub did not answer within {ANSWER_WITHIN_S:g} s"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is not None:
        return f"there is no such folder, and the hub refused it (HTTP {status})"
    detail = textwrap.shorten(re.sub(r" https?://\S+", " the hub:", str(error)), 60) or type(error).__name__
    return f"there is no such folder, and it could not be downloaded ({detail})"


def _has_weights(folder: Path) -> bool:
    """Whether there are weights, with no shard lost to a broken download."""
    names = [path.name for path in folder.glob("*.safetensors") if path.is_file()]
    return bool(names) and all(int(shard[1]) <= len(names) for shard in map(_SHARD.search, names) if shard)


def _snapshot(name: str, folder: Path) -> ModelFiles:
    return ModelFiles(name, folder, folder.name, _licence(folder))


def _local(folder: Path) -> ModelFiles:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*config.json")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return ModelFiles(folder.name, folder, f"sha256:{digest.hexdigest()[:40]}", _licence(folder))


def _licence(folder: Path) -> str | None:
    """The licence in the front matter of the model's card."""
    try:
        before, front, _ = (folder / "README.md").read_text(encoding="utf-8-sig").split("---", 2)
        card = yaml.safe_load(front)
    except (OSError, ValueError, yaml.YAMLError):
        return None
    if before.strip() or not isinstance(card, dict):
        return None
    stated = card.get("license_name") or card.get("license")
    return ", ".join(map(str, stated if isinstance(stated, list) else [stated])) if stated else None
