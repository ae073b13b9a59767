import pytest

from llmspeed_lab.emulator.symbols import Place
from llmspeed_lab.jit.sources import read_source
from llmspeed_lab.saved_text import as_text

SOURCE = "// café\nint x;\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_source_and_its_lines_read_alike_however_saved(encoding, newline, tmp_path):
    (path := tmp_path / "kernel.cu").write_text(SOURCE, encoding, newline=newline)
    assert read_source(path) == SOURCE
    assert Place(path, 2).code == "int x;"


def test_a_stray_byte_costs_one_character():
    assert as_text(SOURCE.encode("cp1252")) == SOURCE.replace("é", "\ufffd")
    assert as_text(SOURCE.encode("utf-16")[:-1]) == SOURCE[:-1] + "\ufffd"
