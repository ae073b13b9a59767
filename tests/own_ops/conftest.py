import pytest


@pytest.fixture(autouse=True)
def _only_verdicts(monkeypatch):
    """A PNG costs more than a verdict. Lessons 52 and 53 paint these panels."""
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")
    monkeypatch.setattr("llmspeed_lab.widgets.panel._png_of", lambda figure: b"")
