"""The lab's JSON files: their types are checked, and nothing is lost on the way through."""

import json
from pathlib import Path

import pytest

import llmspeed_lab as lab
from llmspeed_lab.bench.profiles import PROFILES_PATH, load_profiles, save_profiles
from llmspeed_lab.bench.results import RECORDED_PATH, load_results, save_results
from llmspeed_lab.measure.resources import RECORD, read_record, write_record
from llmspeed_lab.stored import write_whole

FILES = {
    "results": (RECORDED_PATH, load_results, save_results),
    "profiles": (PROFILES_PATH, load_profiles, save_profiles),
    "resources": (RECORD, read_record, write_record),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_record_is_written_back_byte_for_byte(tmp_path, kind):
    path, load, save = FILES[kind]
    save(load(path), tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("kind", "place", "value", "message"),
    [
        ("results", ["format_version"], "1", r"`int`, got `str` - at `\$.format_version`"),
        ("results", ["measurements"], 5, r"`array`, got `int` - at `\$.measurements`"),
        ("results", ["measurements", 3, "ms"], "fast", r"got `str` - at `\$.measurements\[3\].ms`"),
        ("results", ["measurements", 0, "case", "m"], 1.5, r"case of gemm: .*`float` - at `\$.m`"),
        ("results", ["measurements", 0, "case", "window"], 8, "has no field 'window'"),
        ("results", ["measurements", 0, "family"], "fft", "family is 'fft', but must be"),
        ("results", ["machine", "arch"], None, r"got `null` - at `\$.machine.arch`"),
        ("profiles", ["stages", 1, "job", "tunables"], [], r"at `\$.stages\[1\].job.tunables`"),
        ("profiles", ["stages", 0, "kernels", 0, "stalls"], {"wait": "1"}, r"kernels\[0\].stalls"),
        ("resources", ["reports", 0, "usages", 0, "resources"], {}, "missing required field"),
    ],
)
def test_a_wrong_value_is_refused_with_its_place(tmp_path, kind, place, value, message):
    path, load, _ = FILES[kind]
    holder = stored = json.loads(path.read_bytes())
    if kind == "results":  # so that the first measurement is of a known family
        stored["measurements"].sort(key=lambda each: each["family"] != "gemm")
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    (tmp_path / "edited.json").write_text(json.dumps(stored))
    with pytest.raises(lab.InputError, match=rf"edited\.json does not hold .*{message}"):
        load(tmp_path / "edited.json")


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("content", [b"", b"\xff\x00\xfe", b"null", b"[" * 100_000], ids=range(4))
def test_a_file_that_is_no_record_is_refused(tmp_path, kind, content):
    (tmp_path / "other.json").write_bytes(content)
    with pytest.raises(lab.InputError, match="does not hold"):
        FILES[kind][1](tmp_path / "other.json")


def test_an_interrupted_write_leaves_the_earlier_file_and_no_other(tmp_path, monkeypatch):
    (path := tmp_path / "results.json").write_text("earlier")

    def interrupted(self, text, encoding):
        self.write_bytes(b"lat")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_whole(path, "later")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {path.name: "earlier"}
