"""Against a small hub of the tests' own, on loopback."""

import hashlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from advsynth.errors import ModelUnavailableError
from advsynth.models import hub as module
from advsynth.models.hub import fetch_model

COMMIT = "a" * 40
FILES = {
    "config.json": b"{}",
    "model.safetensors": b"weights",
    "README.md": b"---\nlicense: cc-by-nc-4.0\n---\n# A model\n",
    "pytorch_model.bin": b"pickle",
    "modeling.py": b"code",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.asked.append(path)
        status, body = hub.status, hub.files.get(path.rpartition("/")[2])
        error_code = hub.error_code
        if body is None:
            status, body, error_code = 404, b"", None if hub.is_mirror else "EntryNotFound"
        if (fault := hub.faults.get(len(hub.asked) - 1)) == "slow":
            hub.awake.wait(0.5)
        elif fault == "dropped":
            return
        elif fault:
            status, body, error_code = fault, b"busy", None
        self.send_response(status)
        if error_code:
            self.send_header("X-Error-Code", error_code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.status, server.asked, server.awake = dict(FILES), 200, [], threading.Event()
    server.faults, server.error_code = {}, None  # Faults are by the number of the request.
    server.is_mirror = False
    server.handle_error = lambda *_: None  # The client hangs up on a slow reply.
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # the client's waits between retries
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_safe_files_are_fetched_and_only_once(is_mirror, hub):
    hub.is_mirror = is_mirror
    files = fetch_model("o/m")
    assert (files.name, files.revision, files.licence) == ("o/m", COMMIT, "cc-by-nc-4.0")
    assert {path.name for path in files.folder.iterdir()} == {"config.json", "model.safetensors", "README.md"}
    hub.asked.clear()
    assert fetch_model("o/m") == fetch_model("o/m", revision=COMMIT) == files
    assert hub.asked == []


def test_a_download_that_lost_its_weights_is_finished(hub):
    (fetch_model("o/m").folder / "model.safetensors").unlink()
    assert (fetch_model("o/m").folder / "model.safetensors").read_bytes() == b"weights"


def test_weights_that_another_program_cached_work_offline_and_gain_their_licence_online(hub):
    for name in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download("o/m", name)
    hub.status = 403
    assert fetch_model("o/m").licence is None
    hub.status = 200
    assert fetch_model("o/m").licence == "cc-by-nc-4.0"


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_is_final_and_names_the_ways_out(status, hub):
    hub.status = status
    with pytest.raises(ModelUnavailableError, match=rf"o/m.*HTTP {status}\)\. Try this\.$"):
        fetch_model("o/m", ways_out="Try this.")
    assert len(hub.asked) == 1


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize(("error_code", "cause"), [("GatedRepo", "it is gated"), (None, "check the name")])
def test_a_gated_or_private_model_says_to_log_in(status, error_code, cause, hub):
    hub.status, hub.error_code = status, error_code
    with pytest.raises(ModelUnavailableError, match=f"{cause}.*hf auth login") as raised:
        fetch_model("o/m")
    assert "folder" not in str(raised.value)


@pytest.mark.parametrize("fault", [429, 503, "dropped"])
def test_one_bad_reply_to_any_request_does_not_end_the_download(fault, hub):
    fetch_model("o/m")
    for number in range(len(hub.asked)):
        hub.asked.clear()
        hub.faults = {number: fault}
        files = fetch_model(f"o/m{number}")
        assert (files.folder / "model.safetensors").read_bytes() == b"weights"
        assert files.licence == "cc-by-nc-4.0"


def test_replies_slower_than_the_deadline_for_connecting_do_not_end_the_download(hub, monkeypatch):
    monkeypatch.setattr(module, "CONNECT_WITHIN_S", 0.4)
    huggingface_hub.get_session()  # Making it can take longer than that.
    hub.faults = {0: "slow", 1: "slow"}
    assert fetch_model("o/m").revision == COMMIT


def test_a_hub_that_stays_busy_is_given_up_on(hub):
    hub.status = 503
    with pytest.raises(ModelUnavailableError, match=r"try again later \(HTTP 503\)"):
        fetch_model("o/m")
    assert len(hub.asked) > 3


def test_a_busy_hub_is_not_waited_for_when_the_weights_are_on_disk(hub):
    huggingface_hub.hf_hub_download("o/m", "model.safetensors")
    hub.status, hub.asked = 503, []
    assert fetch_model("o/m").revision == COMMIT
    assert len(hub.asked) == 1


@pytest.mark.parametrize(("hangs", "cause"), [(False, "no network"), (True, r"no connection to the hub within 0\.4 s")])
def test_being_offline_fails_without_retries(hangs, cause, hub, monkeypatch):
    attempts = []

    def look_up(host, *_):
        attempts.append(host)
        hub.awake.wait(10 * hangs)
        raise socket.gaierror("no network")

    monkeypatch.setattr(module, "CONNECT_WITHIN_S", 0.4 if hangs else 8)
    huggingface_hub.get_session()
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(ModelUnavailableError, match=cause):
        fetch_model("o/m")
    assert attempts == ["127.0.0.1"]


def test_every_shard_is_fetched_and_only_once(hub):
    shards = {f"model-0000{number}-of-00002.safetensors": b"shard %d" % number for number in (1, 2)}
    index = {"weight_map": dict(enumerate([*shards, "pytorch_model.bin"]))}
    hub.files |= shards | {"model.safetensors.index.json": json.dumps(index).encode()}
    del hub.files["model.safetensors"]
    files = fetch_model("o/m")
    assert {path.name: path.read_bytes() for path in files.folder.glob("*model-*")} == shards
    assert not (files.folder / "pytorch_model.bin").exists()
    hub.asked.clear()
    assert (fetch_model("o/m"), hub.asked) == (files, [])


def test_offline_mode_asks_nothing(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelUnavailableError, match="could not be downloaded"):
        fetch_model("o/m")
    assert hub.asked == []


def test_a_model_with_only_pickled_weights_is_refused(hub):
    del hub.files["model.safetensors"]
    with pytest.raises(ModelUnavailableError, match="no safetensors"):
        fetch_model("o/m")
    assert not any(path.endswith(".bin") for path in hub.asked)


def test_a_mistyped_path_is_not_sent_to_the_hub(hub, tmp_path):
    with pytest.raises(ModelUnavailableError, match="neither a folder nor a hub id"):
        fetch_model(tmp_path / "absent")
    assert hub.asked == []


@pytest.mark.parametrize("name", ["runs/my--run", "runs/a..b", "runs/last.", "runs-/x", "o/m.git", "runs/" + "a" * 97])
def test_a_missing_path_that_the_hub_allows_as_no_id_is_refused_in_words(name, hub):
    with pytest.raises(ModelUnavailableError, match="neither a folder nor a hub id"):
        fetch_model(name)
    assert hub.asked == []


def test_a_folders_revision_follows_its_weights(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"one")
    first = fetch_model(tmp_path)
    assert (first.name, first.licence) == (tmp_path.name, None)
    assert fetch_model(tmp_path) == first
    (tmp_path / "model.safetensors").write_bytes(b"two")
    assert fetch_model(tmp_path).revision != first.revision


def test_a_folder_that_lacks_a_shard_is_refused(tmp_path):
    (tmp_path / "model-00001-of-00002.safetensors").touch()
    with pytest.raises(ModelUnavailableError, match="no whole"):
        fetch_model(tmp_path)


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("", None),
        ("# Title\n---\nlicense: mit\n---\n", None),
        ("---\ntags: [a]\n---\nMIT, probably", None),
        ("---\nlicense: [\n---\n", None),
        ("\ufeff---\r\nlicense: mit\r\n---\r\n", "mit"),
        ("---\nlicense: [mit, apache-2.0]\n---\n", "mit, apache-2.0"),
        ("---\nlicense: other\nlicense_name: research-only\n---\n", "research-only"),
    ],
)
def test_the_licence_is_read_and_never_guessed(card, licence, tmp_path):
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "README.md").write_bytes(card.encode())
    assert fetch_model(tmp_path).licence == licence
