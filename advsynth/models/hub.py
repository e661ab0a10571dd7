"""Weights from the Hugging Face hub or from a folder: safetensors only, and never any code."""

import contextlib
import hashlib
import json
import re
import textwrap
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from advsynth.errors import ModelUnavailableError
from advsynth.offline import silence

# How long to wait for a connection to the hub. Once there is one, the client's own timeouts and retries apply.
CONNECT_WITHIN_S = 8.0

_HUB_ID = re.compile(r"\w[\w.-]*\b/\w[\w.-]{0,95}\b", re.ASCII)
_SHARD = re.compile(r"-of-(\d+)\.safetensors$")
_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
# The client's HTTP library differs between its versions, but the names of these errors do not.
_TRANSIENT_ERRORS = ("ReadTimeout", "ReadError", "RemoteProtocolError")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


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
    """Whether `name` has the form ``owner/model``, and is one that the hub allows."""
    return bool(_HUB_ID.fullmatch(name)) and not re.search(r"--|\.\.|\.git$", name)


def fetch_model(name: str | Path, *, revision: str | None = None, ways_out: str = "") -> ModelFiles:
    """The files of a local model folder or a hub id. The hub is asked only for what is not on disk yet.

    Args:
        revision: The hub commit to fetch; by default the one on disk, else the newest.
        ways_out: What the user can do instead; it ends the error's message.

    Raises:
        ModelUnavailableError: Promptly if the hub is unreachable or refuses. A busy or slow hub is retried first.
    """
    folder = Path(name).expanduser()
    try:
        if folder.is_dir():
            return _local(folder.resolve())
        if not is_hub_id(str(name)):
            raise ModelUnavailableError("it is neither a folder nor a hub id of the form owner/model")
        folder = _cached(str(name), revision) or _download(str(name), revision)
    except ModelUnavailableError as error:
        raise ModelUnavailableError(f"cannot load the model {name}: {error}. {ways_out}".strip()) from error
    return ModelFiles(str(name), folder, folder.name, _licence(folder))


def _cached(name: str, revision: str | None) -> Path | None:
    """The model's folder in the hub's local cache, which is named after its commit, if the weights are there."""
    silence("huggingface")
    from huggingface_hub import try_to_load_from_cache

    for file in (_WEIGHTS, _SHARD_INDEX):
        path = try_to_load_from_cache(name, file, revision=revision)
        if isinstance(path, str) and _has_weights(folder := Path(path).parent):
            # Other programs leave the card, and so the licence, out of the cache. It is not worth a wait.
            if not (folder / "README.md").is_file() and _probe(name, folder.name) is None:
                with contextlib.suppress(ModelUnavailableError):
                    _download(name, folder.name)
            return folder
    return None


def _download(name: str, revision: str | None) -> Path:
    """Download file by file: the client retries those requests, but not the listing that a whole snapshot needs."""

    def download_if_present(file: str) -> bool:
        try:
            _download_file(name, file, folder.name)
        except OSError as error:
            if _status(error) == 404:  # Mirrors omit the header by which the client tells a missing file.
                return False
            raise
        return True

    if (failure := _probe(name, revision)) and not _is_transient(failure):
        raise ModelUnavailableError(_reason(failure)) from failure
    try:
        folder = _download_file(name, "config.json", revision).parent  # named after the commit
        download_if_present("preprocessor_config.json")
        if not download_if_present(_WEIGHTS) and download_if_present(_SHARD_INDEX):
            shards = set(json.loads((folder / _SHARD_INDEX).read_bytes())["weight_map"].values())
            for shard in sorted(filter(_SHARD.search, shards)):
                download_if_present(shard)
        download_if_present("README.md")
    except Exception as error:  # The client raises its HTTP library's errors, which differ between its versions.
        raise ModelUnavailableError(_reason(error)) from error
    if not _has_weights(folder):
        raise ModelUnavailableError("the hub has no safetensors weights for it (pickled ones are never loaded)")
    return folder


def _download_file(name: str, file: str, revision: str | None) -> Path:
    """The client's download and retries, and ours for what it leaves out: a 5xx for the content, or a dropped reply."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    for wait_s in (1, 4):
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except Exception as error:
            if isinstance(error, LocalEntryNotFoundError) or not _is_transient(error):  # The first follows its retries.
                raise
        time.sleep(wait_s)
    return Path(hf_hub_download(name, file, revision=revision))


def _probe(name: str, revision: str | None) -> BaseException | None:
    """The error of one request for a small file, if any. The client would retry for minutes on an offline machine.

    A thread holds the deadline, because the client's timeout does not cover DNS and starts again for each address.
    That timeout is the shorter of the two, so a hub that connects and is slow to reply ends as a `ReadTimeout`.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    failure: Exception | None = TimeoutError(f"no connection to the hub within {CONNECT_WITHIN_S:g} s")

    def request() -> None:
        nonlocal failure
        try:
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=CONNECT_WITHIN_S / 2)
            failure = None
        except Exception as error:
            failure = error

    thread = threading.Thread(target=request, daemon=True)
    thread.start()
    thread.join(CONNECT_WITHIN_S)
    return failure


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, which the client may have wrapped in another."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(error.__cause__)


def _is_transient(error: BaseException) -> bool:
    """Whether the hub is there but busy or slow."""
    status = _status(error) or 0
    return status == 429 or status >= 500 or type(error).__name__ in _TRANSIENT_ERRORS


def _reason(error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError

    status = _status(error)
    if isinstance(error, GatedRepoError):
        return f"it is gated: accept its terms on its page of the hub, then {_LOG_IN} (HTTP {status})"
    if status in (401, 403):  # The hub also answers 401 for a name that does not exist.
        return f"the hub refused access: check the name, and if it is gated or private, {_LOG_IN} (HTTP {status})"
    if status == 404:
        return "it is neither a folder here nor a model on the hub (HTTP 404)"
    if status is not None:
        return f"the hub could not serve it; try again later (HTTP {status})"
    detail = textwrap.shorten(re.sub(r" https?://\S+", " the hub:", str(error)), 60) or type(error).__name__
    return f"it is not a folder here, and it could not be downloaded ({detail})"


def _has_weights(folder: Path) -> bool:
    """Whether there are weights, with no shard lost to a broken download."""
    names = [path.name for path in folder.glob("*.safetensors") if path.is_file()]
    return bool(names) and all(int(shard[1]) <= len(names) for shard in map(_SHARD.search, names) if shard)


def _local(folder: Path) -> ModelFiles:
    if not _has_weights(folder):
        raise ModelUnavailableError("the folder holds no whole .safetensors weights (pickled ones are never loaded)")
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
