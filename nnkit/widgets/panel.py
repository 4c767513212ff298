"""`Panel`: a widget that shows HTML made from a `Bench`, and turns what the user does into calls of its actions."""

import contextvars
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.display import DisplayHandle, display
from markupsafe import Markup

from nnkit.views.blocks import Block, Note, View, live_width
from nnkit.views.chart import WIDE
from nnkit.views.markup import tag
from nnkit.views.palette import VERMILION
from nnkit.widgets.bench import Bench, Topic
from nnkit.widgets.forms import box, button, lines

_STATIC = Path(__file__).parent / "static"
_PAUSE = 0.7
_WIDGET = "application/vnd.jupyter.widget-view+json"


def static(*names: str) -> str:
    """The files' text, joined: a widget's module cannot import a file that lies beside it."""
    return "\n".join((_STATIC / name).read_text(encoding="utf-8") for name in names)


def action[Method: Callable[..., None]](method: Method) -> Method:
    """Lets the browser call a method."""
    method.is_action = True  # type: ignore[attr-defined]
    return method


class Stilled:
    """Gives a widget a static form that follows it, so that a saved notebook shows how it last looked.

    The form is an output of its own, which the live widget hides. In the widget's output it would be passed over
    wherever the notebook is trusted, and could not be updated without building the widget anew.
    """

    bench: Bench
    family: str
    model_id: str
    comm: Any
    _stills: tuple[DisplayHandle, ...] = ()
    _timer: threading.Timer | None = None
    _kept: Mapping[str, str] = {}

    def still(self) -> Sequence[Block | None]:
        raise NotImplementedError

    def wait(self) -> None:
        """Returns once all work in the background is done."""
        self.bench.wait()
        self._keep_still()

    def _still_bundle(self) -> dict[str, str]:
        view = View("", [*(Note(" ".join(text.split()), VERMILION) for text in self.bench.errors), *self.still()])
        return {"text/html": str(tag("div", view, class_=f"nk-still-{self.family}")), "text/plain": str(view)}

    def _live_bundle(self) -> dict[str, Any]:
        return {_WIDGET: {"version_major": 2, "version_minor": 1, "model_id": self.model_id}, "text/plain": ""}

    def _repr_mimebundle_(self, **ignored: object) -> Any:
        self.wait()
        return self._live_bundle() | self._still_bundle()

    def _ipython_display_(self) -> None:
        display(self._live_bundle(), raw=True)  # type: ignore[no-untyped-call]
        self.wait()
        if not self._stills:
            self.bench.listen({"settled"}, self._keep_still_soon)
        self._kept = self._still_bundle()
        self._stills += (display(self._kept, raw=True, display_id=True),)  # type: ignore[no-untyped-call]

    def _keep_still_soon(self) -> None:
        """Once the user pauses, so that no click waits for it."""
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_PAUSE, self.bench.attempt, [self._keep_still])
        self._timer.daemon = True
        self._timer.start()

    def _keep_still(self) -> None:
        if self._stills and self.comm and (bundle := self._still_bundle()) != self._kept:
            self._kept = bundle
            for handle in filter(None, self._stills):
                handle.update(bundle, raw=True)  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.bench.model.name if self.bench.model else 'no model'}>"


class Panel(Stilled, anywidget.AnyWidget):
    """`model` is anything that `nnkit.load` takes, a session, or another panel or a workbench to work together with."""

    _esm = static("panel.js") + "export default { render: (widget) => void renderPanel(widget) };"
    _css = static("panel.css", "graph.css", "workbench.css")

    html = traitlets.Unicode().tag(sync=True)
    family = traitlets.Unicode().tag(sync=True)
    """Names the static form that this widget hides."""

    follows: ClassVar[tuple[Topic, ...]] = ()
    _width = WIDE
    """In pixels, as the browser last reported it."""

    def __init__(self, model: Any = None, feeds: Any = None, *, family: str = "", **options: Any) -> None:
        self.bench = model.bench if isinstance(model, Stilled) else Bench(model, feeds, **options)
        self._alone = not family
        self._rendering = threading.RLock()
        self._received = bytearray()
        super().__init__(family=family or uuid.uuid4().hex)
        self.add_class("nk-alone" if self._alone else "nk-part")
        self.on_msg(lambda _, message, buffers: self.handle(message, buffers))
        self.bench.listen({*self.follows, "status"} if self._alone else self.follows, self.refresh)
        self.bench.attempt(self.refresh)

    def render(self) -> object:
        raise NotImplementedError

    def shown(self) -> None:
        """The user has turned to its tab."""

    @action
    def refresh(self) -> None:
        with self._rendering:
            self.html = contextvars.copy_context().run(self._html)

    def _html(self) -> str:
        live_width.set(self._width)
        status = box("nk-status", progress(self.bench), problems(self.bench)) if self._alone else None
        return str(box(f"nk-{type(self).__name__.removesuffix('Panel').lower()}", status, self.render()))

    @action
    def fit(self, width: int) -> None:
        """Draws the charts this wide."""
        self._width = max(width, 240)
        self.refresh()

    @action
    def inspect(self, name: str | None) -> None:
        """Selects a source node or a tensor by its name, or with `None` nothing."""
        if self.bench.model is None:
            self.wait()
        self.bench.select(name or None)

    def handle(self, message: Mapping[str, Any], buffers: Sequence[Any] = ()) -> None:
        """Does what the browser asks. A file comes in pieces, and is the action's last argument once it is whole."""
        method, args = getattr(self, message["action"]), message["args"]
        if not getattr(method, "is_action", False):
            return
        if buffers:
            self._received[message["start"] :] = buffers[0]
            if len(self._received) < message["size"]:
                return
            args, self._received = [*args, bytes(self._received)], bytearray()
        if method not in (self.refresh, self.fit):
            self.bench.dismiss()
        if not self.bench.attempt(lambda: method(*args)):
            self.send({"restore": True})  # the field still shows what was refused
        self.bench.settle()

    def save(self, name: str, text: str) -> None:
        """Hands the user a file."""
        self.send({"save": name}, [text.encode()])

    @action
    def cancel(self) -> None:
        self.bench.worker.cancel()

    @action
    def dismiss(self) -> None:
        self.bench.dismiss()


def progress(bench: Bench) -> Markup:
    job = bench.worker.current or bench.painter.current
    if job is None:
        return box("nk-progress", role="status")
    fill = tag("i", style=None if job.progress is None else f"width:{job.progress:.0%};animation:none")
    cancel = button("Cancel", "cancel", off=job.dropped) if job.cancellable else None
    return box(
        "nk-progress nk-busy",
        tag("span", f"{job.label}{f': {job.detail}' if job.detail else ''}…"),
        box("nk-track", fill),
        cancel,
        role="status",
    )


def problems(bench: Bench) -> Markup:
    def alert(text: str) -> Markup:
        close = button("×", "dismiss", label="Dismiss", look="nk-icon") if text == bench.error else None
        return box("nk-error", lines(text, "nk-message"), close, role="alert")

    return box("nk-problems", map(alert, bench.errors))
