"""What `nnkit.tune` tried and chose."""

from collections import Counter

from nnkit.analysis.tuning import Tuned
from nnkit.views import units
from nnkit.views.blocks import Chip, Figures, Name, Note, Picture, Section, Table, View
from nnkit.views.chart import About, Axis, Chart
from nnkit.views.comparison import sampled_note
from nnkit.views.palette import BLUE, GREEN, GREY, VERMILION


def speed_against_error(tuned: Tuned) -> Picture:
    """An error of zero is drawn at the left edge, and an infinite one at the right."""
    x = Axis.decades([tuned.max_error, 1e-6, *(trial.error for trial in tuned.trials)], "{:.0e}".format, "error")
    y = Axis(0, 1.2 * max(trial.speedup for trial in tuned.trials), "{:g}×".format, "speed, against float32")
    chart = Chart(x, y, None, 240, 44)
    chart.line([(tuned.max_error, 0), (tuned.max_error, y.high)], dashed=True)
    chart.label(tuned.max_error, 0, "max_error", dx=6, dy=-10)
    for trial in tuned.trials:
        chart.dot(
            trial.error, trial.speedup, BLUE if trial.error <= tuned.max_error else GREY, 4, about=About(trial.label)
        )
    chart.dot(tuned.chosen.error, tuned.chosen.speedup, VERMILION, 8, hollow=True)
    chart.legend({"within the error": BLUE, "beyond it": GREY, "chosen": VERMILION})
    return chart.picture("speed against error")


def _summary(value: object) -> str:
    counts = Counter(value.values()).most_common() if isinstance(value, dict) else []
    return ", ".join(f"{name} on {units.counted(count, 'node')}" for name, count in counts) or str(value)


def tuned_view(tuned: Tuned) -> View:
    chosen = tuned.chosen
    figures = {"against float32": f"{chosen.speedup:.2f}×", "error": units.error(chosen.error)}
    trials = [
        [
            trial.label,
            _summary(trial.precision),
            f"{trial.speedup:.2f}×",
            units.error(trial.error),
            Chip("chosen", GREEN) if trial is chosen else Chip("too inexact") if trial.error > tuned.max_error else "",
        ]
        for trial in tuned.trials
    ]
    tables = [value if isinstance(value, dict) else {} for value in (chosen.precision, chosen.algorithm)]
    usual = ["float32" if tables[0] else chosen.precision, "auto"]
    nodes = [[Name(n), *(table.get(n, other) for table, other in zip(tables, usual))] for n in tables[0] | tables[1]]
    blocks = [
        sampled_note(tuned.sampled),
        Figures(figures),
        speed_against_error(tuned)
        if len(trials) > 1
        else Note("The listed backends offer no other way to run this model."),
        Table(["tried", "precision", ">speed", ">error", ""], trials, len(trials)),
        Section("Node by node", [Table(["node", "precision", "algorithm"], nodes, 0)]) if nodes else None,
    ]
    return View("Tuned config", blocks, f"max_error={tuned.max_error:g}")
