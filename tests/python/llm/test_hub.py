"""Models by name, from a server on loopback that answers as Hugging Face does."""

import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from gguf_files import write_gguf

COMMIT = "a" * 40
REFUSALS = {"gated": (403, "GatedRepo"), "unknown": (404, "RepoNotFound")}
LOAD = """import sys, aneext
for name in sys.argv[1:]:
    try:
        print(ascii("".join(aneext.llm.load(name, device="cpu").chat("Hello", 5, 0))))
    except aneext.CompileError as error:
        print(error)
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        words = self.path.partition("?")[0].removeprefix("/api/models").split("/")[2:]
        files = {path.name: path.read_bytes() for path in self.server.folder.iterdir()}
        status, headers, body = 200, {"X-Repo-Commit": COMMIT}, b""
        # A gated model shows its list of files, but none of them.
        if words[0] == "unknown" or (words[0] == "gated" and "resolve" in words):
            status, headers["X-Error-Code"] = REFUSALS[words[0]]
        elif "resolve" in words:
            self.server.fetched.add(words[-1])
            body = files[words[-1]]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        elif "tree" in words:
            listing = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
            body = json.dumps(listing).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "a/b", "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(saved, tmp_path):
    model, folder = saved("qwen2")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.fetched = shutil.copytree(folder, tmp_path / "files"), set()
        write_gguf(server.folder / "small.gguf", model, "F32", tokenizer_folder=folder)
        (server.folder / "pytorch_model.bin").write_bytes(b"unused")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def answers(hub, *names):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(hub.folder.parent / "home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NO_PROXY": "127.0.0.1",
    }
    command = [sys.executable, "-c", LOAD, *names]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


def test_a_model_is_fetched_once_and_then_needs_no_network(hub):
    names = ["owner/small", "owner/small/small.gguf"]
    local, *fetched = answers(hub, hub.folder, *names)
    assert fetched == [local, local] and local.startswith("'")
    assert "pytorch_model.bin" not in hub.fetched
    hub.shutdown()
    hub.server_close()
    *kept, other = answers(hub, *names, "owner/other")
    assert kept == fetched
    assert "'owner/other': it is not downloaded, and Hugging Face cannot be reached" in other


def test_each_refusal_has_its_message(hub):
    gated, unknown, file, path = answers(
        hub, "owner/gated", "owner/unknown", "owner/small/large.gguf", "models/small.gguf"
    )
    assert "'owner/gated': it is gated" in gated
    assert "there is no such folder or model" in unknown
    assert "cannot fetch 'large.gguf' from 'owner/small'" in file
    assert "'models/small.gguf' does not exist" in path
