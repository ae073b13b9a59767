"""Hugging Face names, through the real client and a stand-in for the hub on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _cache_assets

import llmspeed_lab as lab
from tests.planning.samples import LLAMA, MIB

CONFIG = json.dumps(LLAMA).encode()
STORED = 15_000 * MIB
# A file is its bytes, or only its size.
FILES = {
    "owner/single": {"config.json": CONFIG, "model.safetensors": STORED},
    "owner/sharded": {
        "config.json": CONFIG,
        "model.safetensors.index.json": json.dumps({"metadata": {"total_size": STORED}}).encode(),
    },
    "owner/bare": {"config.json": CONFIG},
    "owner/modelopt": {
        "config.json": CONFIG,
        "hf_quant_config.json": json.dumps({"quantization": {"quant_algo": "NVFP4"}}).encode(),
    },
    "owner/huge": {"config.json": 2**30},
    "owner/quantised-GGUF": {},
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name, _, file = self.path.strip("/").partition("/resolve/")
        file = file.partition("/")[2]
        self.server.asked.append(name)
        content = FILES.get(name, {}).get(file)
        if self.server.is_down:
            self.answer(400, {})
        elif name not in FILES:
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif content is None and self.server.is_mirror:
            self.answer(403, {})
        elif content is None:
            self.answer(404, {"X-Error-Code": "EntryNotFound"})
        else:
            size = content if isinstance(content, int) else len(content)
            tag = hashlib.sha1(self.path.encode()).hexdigest()
            self.answer(200, {"Content-Length": size, "ETag": tag, "X-Repo-Commit": "a" * 40})
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())  # so it fails if weights are ever downloaded

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.is_down = server.is_mirror = False
        server.asked = []
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        for module in (constants, _cache_assets):
            monkeypatch.setattr(module, "HF_ASSETS_CACHE", str(tmp_path / "assets"), raising=False)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize("name", ["owner/single", "https://huggingface.co/owner/sharded"])
def test_weights_are_sized_and_not_fetched(name, is_mirror, hub):
    hub.is_mirror = is_mirror
    plan = lab.plan_memory(name, 30016)
    assert (plan.kv_cache_bytes, plan.weights_estimated) == (3752 * MIB, False)
    assert plan.weights_bytes + plan.host_bytes == STORED


def test_without_files_or_with_a_type_the_weights_are_estimated():
    assert lab.plan_memory("owner/bare").weights_estimated
    plan, preset = lab.plan_memory("owner/single:q6_k"), lab.plan_memory("llama-3.1-8b:q6_k")
    assert plan.weights_bytes == preset.weights_bytes


def test_a_quantisation_in_a_file_of_its_own():
    assert "4.5 bits" in lab.plan_memory("owner/modelopt").weights_basis


@pytest.mark.parametrize("outage", ["refusing", "offline", "closed"])
def test_a_plan_is_the_same_without_the_hub(outage, hub, monkeypatch):
    names = ["owner/single", "owner/sharded", "owner/bare", "owner/modelopt"]
    before = [lab.plan_memory(name) for name in names]
    hub.is_down = True
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", outage == "offline")
    if outage == "closed":
        hub.shutdown()
        hub.server_close()
    assert [lab.plan_memory(name) for name in names] == before
    with pytest.raises(lab.InputError, match="cannot be reached"):
        lab.plan_memory("owner/huge")


@pytest.mark.parametrize("path", ["models/typo", "models/typo:q4_k_m", "./gone/typo"])
def test_a_mistyped_path_stays_here(path, hub, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lab.InputError, match="there is no file or folder"):
        lab.plan_memory(path)
    assert hub.asked == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/gated", "hf auth login"),
        ("owner/quantised-GGUF", "has no config.json"),
        ("owner/huge", "over 32 MiB"),
        ("owner/a--b", "nor a valid Hugging Face name"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(name)
