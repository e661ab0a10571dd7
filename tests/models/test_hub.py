"""Against a small hub of the tests' own, on loopback."""

import hashlib
import json
import threading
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
        hub.awake.wait()
        if "/tree/" in path:
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": name} for name, data in hub.files.items()
            ]
            body = json.dumps(listing).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": "o/m", "sha": COMMIT, "siblings": [{"rfilename": n} for n in hub.files]}).encode()
        else:
            body = hub.files[path.rpartition("/")[2]]
        self.send_response(hub.status)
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
    server.awake.set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()


def test_only_safe_files_are_fetched_and_only_once(hub):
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


def test_a_silent_hub_is_given_up_on(hub, monkeypatch):
    monkeypatch.setattr(module, "ANSWER_WITHIN_S", 0.3)
    hub.awake.clear()
    with pytest.raises(ModelUnavailableError, match=r"did not answer within 0\.3 s"):
        fetch_model("o/m")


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
