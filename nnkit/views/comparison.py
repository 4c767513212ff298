"""A comparison, its blame, a bisection and tensors' ranges."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from nnkit.compiler.plan import Plan
from nnkit.views import units
from nnkit.views.blocks import (
    Bar,
    Block,
    Chip,
    Figures,
    Name,
    Note,
    Picture,
    Section,
    Table,
    View,
    backend_chips,
    node_name,
)
from nnkit.views.chart import About, Axis, Chart
from nnkit.views.palette import BLUE, GREEN, GREY, ORANGE, VERMILION
from nnkit.views.plan import differences
from nnkit.views.tensor import STATISTICS_HEADINGS, scale_texts, statistics_cells

if TYPE_CHECKING:
    from nnkit.analysis.bisection import Bisection
    from nnkit.analysis.comparison import Blame, Comparison, Layer
    from nnkit.analysis.ranges import Ranges

_MOST_MARKS = 1500


def sampled_note(sampled: bool) -> Note | None:
    text = "The inputs were made up by sample_inputs. Errors and ranges on real data can differ severalfold."
    return Note(text, ORANGE) if sampled else None


def _sides(reference: Plan, plan: Plan) -> str:
    ours, theirs = differences(reference, plan)
    return f"{theirs} against {ours}"


def error_chart(comparison: Comparison) -> Picture | None:
    """Accumulated error as a line and each layer's own as dots. An infinite error is drawn at the top."""
    layers = list(comparison.values())
    tolerance = min((layer.tolerance for layer in layers), default=0)
    errors = [error for layer in layers for error in (layer.error, layer.own_error) if error]
    if not errors:
        return None
    y = Axis.decades([tolerance, *(max(error, 1e-9) for error in errors)], "{:.0e}".format, "relative error")
    x = Axis(0, len(layers) - 1, lambda at: f"{at:g}" * (at == int(at)), "tensor, in the model's order")
    chart = Chart(x, y, None, 200, 44)
    if tolerance:
        chart.line([(0, tolerance), (x.high, tolerance)], dashed=True)
        chart.label(x.high, tolerance, "tolerance", "end", dy=-9)
    differing = [(at, layer) for at, layer in enumerate(layers) if layer.error]
    chart.line(((at, layer.error) for at, layer in differing), BLUE)
    for at, layer in sorted(differing, key=lambda item: -(item[1].own_error or 0))[:_MOST_MARKS]:
        if layer.own_error:
            about = About(f"{layer.node} ({layer.op}): {units.error(layer.own_error)}", layer.counterpart)
            chart.dot(at, layer.own_error, VERMILION, 3, about=about)
    if first := comparison.first_divergence:
        chart.dot(
            layers.index(first), first.error, VERMILION, 7, hollow=True, about=About(str(first), first.counterpart)
        )
    chart.legend({"accumulated": BLUE, "the layer's own": VERMILION})
    return chart.picture("error along the model")


def _error_bar(error: float | None, tolerance: float) -> object:
    """On a logarithmic scale from 1e-8 to 1."""
    fraction = 1 + math.log10(error) / 8 if error else 0
    return Bar(units.error(error), fraction, VERMILION if (error or 0) > tolerance else GREY)


def layers_table(comparison: Comparison, layers: Sequence[Layer], shown: int = 12) -> Table:
    scopes = comparison.reference.model.graph.scopes
    blamed = any(layer.effect is not None for layer in layers)
    rows = [
        [
            replace(node_name(layer.node, scopes), node=layer.counterpart),
            layer.op,
            backend_chips([layer.backend]),
            *(_error_bar(e, layer.tolerance) for e in [layer.effect] * blamed + [layer.own_error, layer.error]),
        ]
        for layer in layers
    ]
    return Table(["node", "op", "backend", *[">effect on outputs"] * blamed, ">own error", ">accumulated"], rows, shown)


def comparison_view(comparison: Comparison) -> View:
    layers, first = list(comparison.values()), comparison.first_divergence
    culprits = sorted((x for x in layers if (x.own_error or 0) > x.tolerance), key=lambda x: -(x.own_error or 0))
    figures = {
        "error of the outputs": units.error(comparison.error),
        "tensors matched": f"{len(layers):,}",
        "beyond the tolerance": f"{sum(layer.error > layer.tolerance for layer in layers):,}",
        "by their own error": f"{len(culprits):,}",
    }
    blocks = [
        Note(f"First divergence at {first}.", VERMILION) if first else Note("The sessions agree.", GREEN),
        sampled_note(comparison.sampled),
        Figures(figures),
        error_chart(comparison),
        Section("Largest own errors", [layers_table(comparison, culprits, 6)]) if culprits else None,
        Section("All tensors", [layers_table(comparison, layers, 0)]),
    ]
    subtitle = f"{_sides(comparison.reference, comparison.plan)}, on {units.counted(len(comparison.feeds), 'feed')}"
    return View("Comparison", blocks, subtitle)


def blame_view(blame: Blame) -> View:
    table = (
        layers_table(blame.comparison, blame.layers)
        if blame.layers
        else Note("No layer has an error of its own.", GREEN)
    )
    subtitle = f"what each layer alone does to the outputs, which are off by {units.error(blame.comparison.error)}"
    return View("Blame", [sampled_note(blame.comparison.sampled), table], subtitle)


def bisection_view(bisection: Bisection) -> View:
    chips = {True: Chip("differs", VERMILION), False: Chip("agrees", GREEN)}
    rows = [
        [trial.change, units.error(trial.error), Chip("cannot run") if trial.error is None else chips[trial.differs]]
        for trial in bisection.experiments
    ]
    blocks = [
        Note(bisection.verdict, VERMILION if bisection.kind else GREEN),
        Table(["tried", ">error", "result"], rows, len(rows)) if rows else None,
    ]
    return View("Bisection", blocks, _sides(bisection.comparison.reference, bisection.comparison.plan))


def _quantised_table(ranges: Ranges) -> Section:
    entries = sorted(ranges.quantised.items(), key=lambda item: -item[1].saturation)
    rows = [
        [
            Name(name, ranges[name].dtype, name),
            *scale_texts(entry.scale),
            *map(units.number, (entry.real.min, entry.real.max)),
            Bar(f"{entry.saturation:.2%}", entry.saturation / max(entries[0][1].saturation, 0.01), VERMILION),
        ]
        for name, entry in entries
    ]
    headings = ["tensor", ">scale", ">zero point", ">real min", ">real max", ">saturated"]
    return Section("Quantised tensors, the most saturated first", [Table(headings, rows)])


def ranges_view(ranges: Ranges) -> View:
    blocks: list[Block | None] = [None if ranges.first_nan else Note("No tensor holds a NaN.", GREEN)]
    for origin, colour in ((ranges.first_nan, VERMILION), (ranges.first_infinity, ORANGE)):
        if origin:
            operands = [[Name(name), *statistics_cells(stats)] for name, stats in origin.operands.items()]
            blocks += [
                Note(str(origin), colour),
                Table(["it read", *STATISTICS_HEADINGS], operands) if operands else None,
            ]
    rows = [[Name(name, node=name), *statistics_cells(stats)] for name, stats in ranges.items()]
    table = Table(["tensor", *STATISTICS_HEADINGS], rows, 0 if ranges.quantised else 20)
    blocks.append(sampled_note(ranges.sampled))
    blocks += [_quantised_table(ranges), Section("All tensors, as stored", [table])] if ranges.quantised else [table]
    return View(f"Ranges of {ranges.plan.model.name}", blocks, f"over {units.counted(ranges.feeds, 'feed')}")
