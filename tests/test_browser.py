"""The workbook as a reader meets it: `llmspeed-lab start`, and JupyterLab in Chromium."""

import http.client
import io
import json
from contextlib import closing

import pytest
from PIL import Image
from playwright.sync_api import expect

from llmspeed_lab.cli import main
from llmspeed_lab.saving import WIDGET_VIEW
from tools import browser

pytestmark = pytest.mark.slow
LESSON = "00_start_here.ipynb"


@pytest.fixture(scope="module")
def workbook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser") / 'Zoë\'s "work" book'
    assert main(["notebooks", str(folder), "--student"]) == 0  # so any picture is a new one
    return folder


@pytest.fixture(scope="module")
def server(workbook):
    with pytest.MonkeyPatch.context() as settings:
        settings.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")
        with browser.serving(workbook) as running:
            yield running


@pytest.fixture(scope="module")
def window(server):
    """One for all, in which JupyterLab's scripts are fetched and compiled once."""
    if not browser.find_chromium():
        pytest.skip("needs Chromium on PATH or in CHROMIUM")
    with browser.browsing(server) as shared:
        yield shared


def pixels_of(picture):
    expect(picture).to_have_js_property("complete", True)
    return Image.open(io.BytesIO(picture.screenshot())).convert("L")


def test_the_server_is_local_and_wants_its_token(server):
    def status_of(path):
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    assert server.hostname == "127.0.0.1"
    assert status_of("/api/contents") == 403
    assert status_of(f"/api/contents?token={server.token}") == 200


def test_run_move_a_control_save_and_reopen(server, window, workbook):
    with window.new_page() as page:
        window.clear_cookies()
        page.goto(server.url(f"?token={server.token}"))  # the address that `start` gives a reader
        notebook = browser.opened_lesson(page, LESSON)
        browser.run_all(page)
        assert browser.failures(page).all_inner_texts() == []

        climb = notebook.locator(".jp-CodeCell", has_text="lab.widgets.climb()")
        picture = climb.locator("img")
        before, address = pixels_of(picture), picture.get_attribute("src")
        climb.get_by_role("slider").press("ArrowLeft")
        expect(climb.locator(".widget-readout")).to_have_text("2048")
        expect(picture).not_to_have_attribute("src", address)
        assert pixels_of(picture).tobytes() != before.tobytes()

        with page.expect_response(lambda r: r.request.method == "PUT" and LESSON in r.url):
            browser.choose(page, "File", "docmanager:save")
        browser.choose(page, "Kernel", "kernelmenu:shutdown")  # the live widget dies with it
        expect(page.locator("#jp-main-statusbar")).to_contain_text("No Kernel")

    with window.new_page() as page:
        notebook = browser.open_lesson(page, server, LESSON)
        climb = notebook.locator(".jp-CodeCell", has_text="lab.widgets.climb()")
        darkest, lightest = pixels_of(climb.locator("img")).getextrema()
        assert lightest - darkest > 200
        expect(notebook).not_to_contain_text("model not found")
    assert WIDGET_VIEW not in json.dumps(json.loads((workbook / LESSON).read_bytes())["cells"])


def test_a_student_runs_an_exercise_and_nothing_before_it(server, window):
    with window.new_page() as page:
        notebook = browser.open_lesson(page, server, "10_gemm_naive.ipynb")
        exercise = notebook.locator(".jp-CodeCell", has_text="%%exercise")
        exercise.locator(".cm-line").first.click()
        page.keyboard.press("Shift+Enter")
        verdict = exercise.locator(".jp-OutputArea-output", has_text="Hint")
        expect(verdict).to_contain_text("Not yet")
        assert "solution" not in verdict.text_content()


def test_a_cell_of_cuda_is_edited_as_cpp(server, window):
    with window.new_page() as page:
        notebook = browser.open_lesson(page, server, "11_gemm_coalesced.ipynb")
        editors = notebook.locator(".jp-CodeCell .cm-content")
        exercise = editors.filter(has_text="%%exercise")
        expect(exercise).to_have_attribute("data-language", "cpp")
        line = exercise.locator(".cm-line", has_text="constexpr int THREADS")
        line.click()
        page.keyboard.press("ControlOrMeta+/")
        expect(line).to_contain_text("// constexpr int THREADS")

        expect(editors.first).to_have_attribute("data-language", "python")
        for text, language in [("%%cuda\nint x;", "cpp"), ("x = 1", "python")]:
            editors.first.fill(text)
            expect(editors.first).to_have_attribute("data-language", language)
