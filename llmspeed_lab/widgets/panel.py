"""A panel is a figure with controls: live under a running kernel, a picture in a saved notebook."""

import base64
import html
import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ipywidgets
import matplotlib.style
from matplotlib.figure import Figure

from llmspeed_lab.errors import InputError
from llmspeed_lab.progress import reporting_to
from llmspeed_lab.saving import WIDGET_VIEW
from llmspeed_lab.widgets.style import RC, WIDTH_INCHES

DRIVE_CONTROLS = "LLMSPEED_LAB_DRIVE_CONTROLS"  # "1" for every panel's, or "pictures"
_DPI = 130
_BORDER_INCHES = 0.08  # or, in a dark theme, the text touches the edge of its white sheet
_SHOWN_WIDTH = 900  # in CSS pixels


@dataclass(frozen=True)
class Control:
    """A choice among `options`, which starts at `default` or else at the first."""

    label: str
    options: Sequence[Any]
    default: Any = None
    slider: bool = False

    @property
    def start(self) -> Any:
        return self.options[0] if self.default is None else self.default


class Panel:
    """`draw(figure, **values)` fills the figure for one position of the controls.

    What `draw` returns is the panel's `verdict`. Its plain text is `title`, followed by that of the
    verdict. Notebook tests compare that text, so it must be the same on every machine.
    They also visit every other option, with `sketch` if there is one: a cheaper form of `draw`.
    """

    def __init__(
        self,
        title: str,
        draw: Callable[..., object],
        controls: Mapping[str, Control] | None = None,
        *,
        height: float = 3.8,
        sketch: Callable[..., object] | None = None,
    ) -> None:
        self._title, self._draw, self._controls = title, draw, dict(controls or {})
        self._height, self._sketch = height, sketch or draw
        self._values = {name: control.start for name, control in self._controls.items()}
        self.verdict: Any = None
        self._png = b""
        if os.environ.get(DRIVE_CONTROLS) == "1":
            self.visit_every_option()
        self.set()

    def set(self, **values: Any) -> "Panel":
        """Move controls from code, as in `panel.set(dtype="bf16")`."""
        for name, value in values.items():
            if name not in self._controls:
                known = ", ".join(self._controls) or "none"
                raise InputError(f"this panel has no control {name!r}; its controls are: {known}")
            if value not in (options := self._controls[name].options):
                raise InputError(f"{name} is {value!r}, but must be one of {list(options)}")
        with _in_our_style():
            self._figure = self._blank_figure()
            verdict = self._draw(self._figure, **self._values | values)
            self.verdict, self._png = verdict, _png_of(self._figure)
        self._values |= values
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as a PNG file."""
        Path(path).write_bytes(self._png)

    def __repr__(self) -> str:
        said = str(self.verdict) if self.verdict else ""
        return f"{self._title}: {said}" if said else self._title

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        bundle: dict[str, Any] = {"image/png": base64.b64encode(self._png).decode()}
        if self._controls:
            model = self._live_view().model_id
            bundle[WIDGET_VIEW] = {"version_major": 2, "version_minor": 0, "model_id": model}
        return bundle | {"text/plain": repr(self)}, {"image/png": {"width": _SHOWN_WIDTH}}

    def _blank_figure(self) -> Figure:
        """A new one costs less than clearing the last, which sets up each of its axes again."""
        return Figure((WIDTH_INCHES, self._height), _DPI, facecolor="white", layout="constrained")

    def visit_every_option(self) -> None:
        """Under test, so that a fault at any other position of a control fails the notebook."""
        with _in_our_style():
            for name, control in self._controls.items():
                for option in control.options:
                    if option != self._values[name]:
                        self._sketch(self._blank_figure(), **self._values | {name: option})

    def _live_view(self) -> ipywidgets.VBox:
        layout = {"width": f"{_SHOWN_WIDTH}px", "max_width": "100%"}
        image = ipywidgets.Image(value=self._png, format="png", layout=layout)
        status = ipywidgets.HTML(layout={"min_height": "28px"})
        inputs = {name: _input_for(c, self._values[name]) for name, c in self._controls.items()}

        def say(message: str) -> None:
            status.value = html.escape(message)

        def show(png: bytes | None, message: str) -> None:
            """The last picture must not stay: it would pass for that of the new setting."""
            image.value, image.layout.display = png or b"", None if png else "none"
            say(message)

        def redraw(_: object) -> None:
            say("Working ...")
            try:
                with reporting_to(lambda message: say(message or "Working ...")):
                    self.set(**{name: widget.value for name, widget in inputs.items()})
            except KeyboardInterrupt:
                show(None, "Interrupted. Move a control to draw again.")
            except Exception as error:  # raised from here, it would reach only Jupyter's log
                show(None, f"{type(error).__name__}: {error}")
            else:
                show(self._png, "")

        for widget in inputs.values():
            widget.observe(redraw, names="value")
        row = ipywidgets.HBox([*inputs.values()], layout={"flex_flow": "row wrap"})
        return ipywidgets.VBox([row, image, status])


def _in_our_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", RC])


def _png_of(figure: Figure) -> bytes:
    # Left to do the layout itself, savefig would draw everything twice.
    if layout := figure.get_layout_engine():
        layout.execute(figure)
        figure.set_layout_engine(None)
    sheet, png = figure.bbox_inches.padded(_BORDER_INCHES), io.BytesIO()
    figure.savefig(png, format="png", bbox_inches=sheet, metadata={"Software": None})
    return png.getvalue()


def _input_for(control: Control, value: Any) -> ipywidgets.Widget:
    common = {
        "description": control.label,
        "options": [(_label_of(option), option) for option in control.options],
        "value": value,
        "style": {"description_width": "initial"},
    }
    if control.slider:
        layout = {"width": "280px", "margin": "2px 16px 2px 0"}
        return ipywidgets.SelectionSlider(continuous_update=False, layout=layout, **common)
    return ipywidgets.Dropdown(
        layout={"width": "max-content", "margin": "2px 16px 2px 0"}, **common
    )


def _label_of(option: Any) -> str:
    if isinstance(option, bool):
        return "yes" if option else "no"
    return "×".join(map(str, option)) if isinstance(option, tuple) else str(option)
