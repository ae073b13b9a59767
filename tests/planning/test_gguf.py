"""GGUF files: split, cut short, damaged and large."""

import struct
import time

import gguf
import pytest

import llmspeed_lab as lab
from llmspeed_lab.planning.sources.metadata import KEY_WIDTH, KV_HEADS, VALUE_WIDTH
from tests.planning import ggufs
from tests.planning.samples import without


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def test_the_header_is_enough(path):
    whole = lab.plan_memory(ggufs.write_runnable(path, "llama"))
    assert (whole.model, whole.weights_estimated) == ("Tiny", False)
    assert whole.weights_bytes + whole.host_bytes == sum(
        tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors
    )
    header = path.read_bytes()[: gguf.GGUFReader(path).data_offset]
    (unnamed := path.with_name("sha256-blob")).write_bytes(header)
    assert lab.plan_memory(unnamed) == whole


def test_big_endian(path):
    little = lab.plan_memory(ggufs.write_runnable(path, "llama"))
    ggufs.write_runnable(path, "llama", endianess=gguf.GGUFEndian.BIG)
    assert lab.plan_memory(path) == little


def test_any_part_or_the_folder_stands_for_a_split_model(tmp_path, path):
    whole = lab.plan_memory(ggufs.write_runnable(path, "gemma3"))
    (folder := tmp_path / "split").mkdir()
    ggufs.write_runnable(folder / "model.gguf", "gemma3", split_max_tensors=60)
    first, second, third = sorted(folder.iterdir())
    ggufs.write(folder / "mmproj-model.gguf", "clip", {})
    assert [lab.plan_memory(each) for each in (first, third, folder)] == [whole] * 3

    second.unlink()
    with pytest.raises(lab.InputError, match=second.name):
        lab.plan_memory(first)
    with pytest.raises(lab.InputError, match="one of 3 parts"):
        lab.plan_memory(first.rename(path))


def test_an_early_conversion_of_latent_attention_stores_every_head(path):
    old = without(ggufs.sample_metadata("deepseek2"), f"{KEY_WIDTH}_mla", f"{VALUE_WIDTH}_mla")
    plan = lab.plan_memory(ggufs.write(path, "deepseek2", old | {KV_HEADS: 4}), 1024)
    assert plan.kv_cache_bytes == 24 * 1024 * 4 * (96 + 64) * 2
    assert any("stores every head" in note for note in plan.notes)


@pytest.mark.parametrize("architecture", ["llama", "gemma3"])
def test_a_file_in_another_type_of_weights(path, architecture):
    exact = lab.plan_memory(ggufs.write_runnable(path, architecture))
    halved = lab.plan_memory(f"{path}:q8_0")
    assert halved.weights_bytes == pytest.approx(exact.weights_bytes * 8.5 / 16, rel=0.005)


def test_a_tensor_type_that_is_newer_than_the_package(path, monkeypatch):
    known = lab.plan_memory(ggufs.write_runnable(path, "llama"))
    monkeypatch.delitem(gguf.GGML_QUANT_SIZES, gguf.GGMLQuantizationType.F16)
    assert lab.plan_memory(path) == known

    ggufs.write(path, "llama", ggufs.SIZES, {"output": (512, 256)})  # nothing follows to size it by
    with pytest.raises(lab.InputError, match=r"output\.weight has the unknown tensor type 1"):
        lab.plan_memory(path)


def test_a_byte_that_is_not_utf8_in_a_key_or_a_value(path):
    clean = lab.plan_memory(ggufs.write(path, "llama", ggufs.SIZES))
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"rms_epsilon", b"rms_\xe9psilon").replace(b"none", b"n\xf6ne"))
    assert path.read_bytes() != whole
    assert lab.plan_memory(path) == clean


def test_a_large_vocabulary_is_read_quickly(path):
    tokens = [f"t{index}" for index in range(150_000)]
    ggufs.write(path, "llama", without(ggufs.SIZES, "vocab_size"), tokens=tokens)
    start = time.process_time()
    plan = lab.plan_memory(path, 512)
    assert time.process_time() - start < 1  # the package's own reader takes several seconds
    stated = ggufs.write(path, "llama", ggufs.SIZES | {"vocab_size": len(tokens)})
    assert plan == lab.plan_memory(stated, 512)


@pytest.mark.parametrize(
    ("architecture", "metadata", "tensors", "message"),
    [
        ("rwkv7", ggufs.SIZES, None, "is 'rwkv7'"),
        ("llama", without(ggufs.SIZES, "block_count"), None, "has no llama.block_count"),
        ("llama", without(ggufs.SIZES, "vocab_size"), None, "has no llama.vocab_size"),
        ("llama", ggufs.SIZES | {KV_HEADS: [2] * 2000}, None, "each of the 12 layers"),
        ("mamba", ggufs.SIZES, None, "has no mamba.ssm.inner_size"),
        ("llama", ggufs.SIZES, {}, "lists no tensors"),
    ],
)
def test_what_is_missing_or_unknown_is_named(path, architecture, metadata, tensors, message):
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(ggufs.write(path, architecture, metadata, tensors))


def header(tensors=0, keys=1):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def array(item, length):
    return struct.pack("<Q1sIIQ", 1, b"k", gguf.GGUFValueType.ARRAY, item, length)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"GGUF" + struct.pack("<I", 99), "version 99"),
        (header(keys=2**60), "more than 2,000 keys"),
        (header(tensors=2**60, keys=0), "more than 20,000 tensors"),
        (header() + array(gguf.GGUFValueType.STRING, 2**60), "more than 4,000,000 strings"),
        (header() + array(gguf.GGUFValueType.UINT8, 2**26), "over 64 MiB"),
        (header() + array(gguf.GGUFValueType.ARRAY, 1), "array of arrays"),
        (header() + struct.pack("<Q", 2**63), "ends within its header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_past_a_limit_is_refused(path, start, message):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(2**27)
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(path)


def test_a_header_that_is_cut_anywhere_is_refused(path):
    whole = ggufs.write(path, "llama", ggufs.SIZES, tokens=["a", "b"]).read_bytes()
    for length in range(4, whole.index(b"output_norm") + 30, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(lab.InputError, match="ends within its header"):
            lab.plan_memory(path)
