"""Inputs in, outputs out."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from markupsafe import Markup

from nnkit.analysis.labels import read_labels
from nnkit.analysis.scales import Scale
from nnkit.errors import InputError
from nnkit.frontends.model import TensorSpec
from nnkit.runtime.feedlist import made_up
from nnkit.views import units
from nnkit.views.blocks import Block, Figures, Name, Note, Section
from nnkit.views.diagram import shape_text
from nnkit.views.markup import tag
from nnkit.views.tensor import scale_facts
from nnkit.widgets.forms import box, button, field, hint, labelled, row, segments, select, upload
from nnkit.widgets.inputs import GIVEN, SAMPLE, Inputs, notebook_arrays
from nnkit.widgets.outputs import as_photo, forms, output_blocks, thumbnail
from nnkit.widgets.panel import Panel, action
from nnkit.widgets.runs import Run

_THUMBNAIL = 96
_MOST_OUTPUTS = 12


class RunPanel(Panel):
    follows = ("inputs", "runs")

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self._forms: dict[str, str] = {}
        """How the user wants each output shown."""
        super().__init__(model, feeds, **options)

    def render(self) -> object:
        inputs, run = self.bench.inputs, self.bench.latest
        if inputs is None:
            return hint("There is no model yet.")
        start = button("▶ Run", "run", label="Run", look="nk-primary") if self._alone else None
        left = [tag("h4", "Inputs"), self._settings(inputs), (self._input(inputs, s) for s in inputs.model.inputs)]
        right = self._outputs(run) if run else box("nk-empty", "Press Run to see the outputs.")
        columns = (
            box("nk-stack", left),
            box("nk-stack nk-outputs", row(tag("h4", "Outputs", class_="nk-spacer"), start), right),
        )
        return box("nk-columns", *columns, data_notebook="")

    def _settings(self, inputs: Inputs) -> Markup:
        origins = {inputs.origin(spec.name) for spec in inputs.model.inputs}
        fields = [
            labelled(dim, field(dim, ("resize", dim), size, "number", min=0)) for dim, size in inputs.dims.items()
        ]
        if GIVEN in origins and len(inputs.given) > 1:
            number = field("Feed", "turn_to", inputs.position + 1, "number", min=1, max=len(inputs.given))
            fields.append(labelled(f"feed, of {len(inputs.given)}", number))
        if SAMPLE in origins:
            fields.append(labelled("seed", field("Seed", "reseed", inputs.seed, "number", min=0)))
        return box("nk-row nk-wrap", fields)

    def _input(self, inputs: Inputs, spec: TensorSpec) -> Markup:
        name, value, photo = spec.name, inputs.feed.get(spec.name), inputs.photo(spec.name)
        origins = dict.fromkeys([*inputs.origins(name), *notebook_arrays(spec)])
        picker = select(f"Source of {name}", ("choose", name), list(origins), inputs.origin(name))
        file = upload("Upload", f"Upload a photo or an array for {name}", ("read", name), "image/*,.npy,.npz,.pb")
        typed = f"{value.dtype} {shape_text(value.shape)}" if isinstance(value, np.ndarray) else spec.shape_text
        body: list[object] = [Name(name, typed), row(picker, file)]
        if spec.scale:
            body.append(hint(f"Quantised, with scale {units.number(spec.scale)} and zero point {spec.zero_point}."))
        if photo and isinstance(value, np.ndarray):
            seen = photo.slot.fitted(photo.image, photo.how, inputs.sizes)
            pictures: object = [thumbnail(photo.image, _THUMBNAIL), "→", thumbnail(seen, _THUMBNAIL)]
            steps = [
                labelled(step, select(step, ("preprocess", name, step), photo.slot.choices[step], chosen))
                for step, chosen in asdict(photo.how).items()
            ]
            ends = f"{units.number(float(value.min()))} to {units.number(float(value.max()))}"
            sizes = f"{shape_text(photo.image.size)} pixels become {shape_text(seen.size)}, with values from {ends}."
            body += [box("nk-row nk-wrap", steps), hint(sizes)]
        else:
            pictures = as_photo(value, _THUMBNAIL) if isinstance(value, np.ndarray) else None
        return box("nk-input", box("nk-stack nk-spacer", body), box("nk-row nk-pictures", pictures), data_key=name)

    def _form(self, name: str, data: Any) -> str:
        return self._forms[name] if self._forms.get(name) in forms(data) else forms(data)[0]

    def _summary(self, run: Run) -> list[Block | None]:
        times = f"median of {run.repeats} warm runs" if run.repeats > 1 else "one run"
        steps = {f"steps on {' + '.join(run.steps)}": " + ".join(f"{count:,}" for count in run.steps.values())}
        stale = run.config != self.bench.config or run.inputs is not self.bench.inputs
        return [
            Figures({times: units.duration(run.seconds), **steps}),
            Note("The options or inputs have changed since this run.") if stale else None,
            Note("These come from made-up sample inputs.") if made_up([run.inputs.feed]) else None,
        ]

    def _blocks(self, run: Run, name: str) -> list[Block | None]:
        data, model = run.outputs[name], run.inputs.model
        form, scale = self._form(name, data), next((Scale.of(s) for s in model.outputs if s.name == name), None)
        blocks = output_blocks(scale.real(data) if scale else data, form, model, self.bench.labels)
        return [*blocks, Note("These are the real values."), scale_facts(data, scale)] if scale else blocks

    def _outputs(self, run: Run) -> list[object]:
        shown: list[object] = [self._summary(run)]
        for name, data in list(run.outputs.items())[:_MOST_OUTPUTS]:
            typed = f"{data.dtype} {shape_text(data.shape)}" if isinstance(data, np.ndarray) else ""
            form = self._form(name, data)
            names = (
                upload("Class names", "Upload class names, one to a line", "label", ".txt")
                if form == "labels"
                else None
            )
            choice = segments(f"Show {name} as", ("show_as", name), forms(data), form)
            heading = box("nk-row nk-wrap", box("nk-spacer", Name(name, typed)), names, choice)
            shown.append(box("nk-stack nk-output", heading, self._blocks(run, name)))
        rest = len(run.outputs) - _MOST_OUTPUTS
        return [*shown, hint(f"{rest} more are in the workbench's outputs attribute.") if rest > 0 else None]

    def still(self) -> Sequence[Block | None]:
        run = self.bench.latest
        if run is None:
            return [Note("The model has not been run.")] * self._alone
        return [
            *self._summary(run),
            *(Section(name, self._blocks(run, name)) for name in [*run.outputs][:_MOST_OUTPUTS]),
        ]

    @property
    def _inputs(self) -> Inputs:
        assert self.bench.inputs
        return self.bench.inputs

    @action
    def run(self) -> None:
        self.bench.run()

    @action
    def resize(self, dim: str, size: str) -> None:
        self.bench.feed(self._inputs.resizing(dim, _whole(dim, size, 0)))

    @action
    def reseed(self, seed: str) -> None:
        self.bench.feed(replace(self._inputs, seed=_whole("the seed", seed, 0)))

    @action
    def turn_to(self, number: str) -> None:
        position = min(_whole("the feed's number", number, 1), len(self._inputs.given)) - 1
        self.bench.feed(replace(self._inputs, position=position))

    @action
    def choose(self, name: str, origin: str) -> None:
        self.bench.feed(self._inputs.choosing(name, origin))

    @action
    def read(self, name: str, file: str, data: bytes) -> None:
        self.bench.feed(self._inputs.reading(name, file, data))

    @action
    def preprocess(self, name: str, step: str, choice: str) -> None:
        self.bench.feed(self._inputs.preprocessing(name, **{step: choice}))

    @action
    def show_as(self, name: str, form: str) -> None:
        self._forms[name] = form
        self.refresh()

    @action
    def label(self, file: str, data: bytes) -> None:
        self.bench.labels = read_labels(file, data)
        self.bench.notify("runs")


def _whole(what: str, text: str, least: int) -> int:
    if not str(text).strip().isdecimal() or int(text) < least:
        raise InputError(f'{what} must be a whole number of {least} or more, not "{text}"')
    return int(text)
