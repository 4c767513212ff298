"""A profile as tables, a timeline and a roofline."""

from collections.abc import Mapping, Sequence

from nnkit.analysis.hardware import Peak
from nnkit.runtime.profile import Breakdown, Cost, Profile, ProfileDiff, main_sources
from nnkit.runtime.timeline import Event, lanes
from nnkit.views import units
from nnkit.views.blocks import Bar, Block, Figures, Name, Picture, Row, Section, Table, View, backend_chips, node_name
from nnkit.views.chart import HALF, About, Axis, Chart
from nnkit.views.palette import BLUE, GREY, VERMILION, backend_colour
from nnkit.views.plan import arena, differences, plan_notes

_MOST_MARKS = 2000


def timeline(profile: Profile) -> Picture:
    """A lane for each backend's each thread. Events narrower than a pixel merge with their neighbours."""
    events, names = profile.events, main_sources(profile.plan)
    titles = lanes(events)
    end = max((event.end for event in events), default=0.0)
    margin = 12 + 7 * max(map(len, titles.values()), default=0)
    x, y = Axis(0, end, units.duration), Axis(0, len(titles), None)
    chart = Chart(x, y, None, 30 + 40 * len(titles), margin)
    for position, ((id, thread), title) in enumerate(reversed(titles.items())):
        spans: list[list[Event]] = []
        for event in events:
            if (event.step.backend, event.thread) == (id, thread):
                if spans and event.end - spans[-1][0].start < end / chart.width:
                    spans[-1].append(event)
                else:
                    spans.append([event])
        for span in spans:
            step, start, stop = span[0].step, span[0].start, span[-1].end
            name = names.get(step.node, step.sources[0]) if step.sources else None
            what = f"{name or ''} ({step.title})" if len(span) == 1 else f"{len(span)} steps"
            about = About(f"{what}: {units.duration(stop - start)}", name)
            chart.box(start, stop, position + 0.12, position + 0.88, backend_colour(id), 0.4, about)
            chart.box(start, stop, position + 0.12, position + 0.22, backend_colour(id))
            chart.caption(start, stop, position + 0.54, step.title)
        chart.label(0, position + 0.5, title, "end", dx=-6)
    return chart.picture("timeline of one run")


def roofline(profile: Profile, peaks: Mapping[str, Peak] | None = None, width: int | None = None) -> Picture | None:
    """Each step that multiplies, sized by its time, under the roof of each backend whose peak is given."""
    costs = [cost for cost in profile.steps if cost.flops and cost.nbytes and cost.seconds]
    costs = sorted(costs, key=lambda cost: -cost.seconds)[:_MOST_MARKS]
    if not costs:
        return None
    used = dict.fromkeys(cost.backends[0] for cost in costs)
    roofs = {id: peak for id, peak in (peaks or {}).items() if id in used and peak.bandwidth}
    intensities = [cost.flops / cost.nbytes for cost in costs] + [p.flops / p.bandwidth for p in roofs.values()]
    speeds = [cost.flops_per_second for cost in costs] + [peak.flops for peak in roofs.values()]
    x, y = Axis.decades(intensities, units.number, "FLOP per byte"), Axis.decades(speeds, units.amount, "FLOP/s")
    chart = Chart(x, y, width, 230, 44)
    for id, peak in roofs.items():
        start = max(x.low, y.low / peak.bandwidth)
        corners = [(start, start * peak.bandwidth), (peak.flops / peak.bandwidth, peak.flops), (x.high, peak.flops)]
        chart.line(corners, backend_colour(id))
    for cost in costs:
        radius = 2 + 4 * (cost.seconds / costs[0].seconds) ** 0.5
        about = About(
            f"{cost.name}: {units.duration(cost.seconds)}, {units.amount(cost.flops_per_second, 'FLOP/s')}", cost.name
        )
        chart.dot(
            cost.flops / cost.nbytes, cost.flops_per_second, backend_colour(cost.backends[0]), radius, about=about
        )
    chart.legend({id: backend_colour(id) for id in used})
    return chart.picture("roofline")


def _share(cost: Cost, dearest: Cost) -> Bar:
    colour = backend_colour(cost.backends[0]) if len(cost.backends) == 1 else GREY
    return Bar(f"{cost.share:.1%}", cost.seconds / (dearest.seconds or 1), colour)


def breakdown_table(breakdown: Breakdown, shown: int = 12, scopes: Mapping[str, Sequence[str]] = {}) -> Table:
    def what(name: str, cost: Cost) -> list[object]:
        if breakdown.grouping != "step":
            return [node_name(name, scopes) if breakdown.grouping == "source" else Name(name), len(cost.steps)]
        index, _, node = name.partition(": ")
        return [index, node_name(node, scopes, len(cost.sources)), cost.steps[0].title]

    headings = [">#", "node", "op"] if breakdown.grouping == "step" else [breakdown.grouping, ">steps"]
    costs = list(breakdown.values())
    rows = [
        [
            *what(name, cost),
            backend_chips(cost.backends),
            units.duration(cost.seconds),
            _share(cost, costs[0]),
            units.amount(cost.flops_per_second) if cost.flops else "",
        ]
        for name, cost in breakdown.items()
    ]
    return Table([*headings, "backend", ">time", ">share", ">FLOP/s"], rows, shown)


def breakdown_view(breakdown: Breakdown) -> View:
    return View(f"Time by {breakdown.grouping}", [breakdown_table(breakdown, 20)])


def profile_figures(profile: Profile) -> Figures:
    flops = sum(cost.flops for cost in profile.steps)
    return Figures(
        {
            "a run": units.duration(profile.seconds),
            "in steps": units.duration(sum(cost.seconds for cost in profile.steps)),
            "steps": f"{len(profile.steps):,}",
            "arithmetic": units.amount(flops, "FLOP"),
            "speed": units.amount(flops / profile.seconds, "FLOP/s"),
        }
    )


def profile_view(profile: Profile, peaks: Mapping[str, Peak] | None = None) -> View:
    pictures = {"Roofline": roofline(profile, peaks, HALF), "Arena": arena(profile.plan, HALF)}
    blocks: list[Block | None] = [
        profile_figures(profile),
        *plan_notes(profile.plan),
        Section("Timeline", [timeline(profile)]),
        Section("Slowest steps", [breakdown_table(profile.by("step"), 10, profile.plan.model.graph.scopes)]),
        Section("By op", [breakdown_table(profile.by("op"), 6)]),
        Row([Section(title, [picture]) for title, picture in pictures.items() if picture]),
    ]
    subtitle = f"median of {units.counted(profile.runs, 'run')}{' on sample inputs' * profile.sampled}"
    return View(f"Profile of {profile.plan.model.name}", blocks, subtitle)


def diff_view(diff: ProfileDiff) -> View:
    before, after = diff.before.seconds, diff.after.seconds
    verdict = f"{before / after:.2f}× faster" if after <= before else f"{after / before:.2f}× slower"
    largest = max((abs(row.change) for row in diff.changes), default=0) or 1
    rows = [
        [
            node_name(row.name, diff.after.plan.model.graph.scopes) if diff.grouping == "source" else Name(row.name),
            *(units.duration(seconds) if seconds else "–" for seconds in (row.before, row.after)),
            Bar(
                "+" * (row.change > 0) + units.duration(row.change),
                abs(row.change) / largest,
                VERMILION if row.change > 0 else BLUE,
            ),
        ]
        for row in diff.changes
    ]
    figures = Figures({"before": units.duration(before), "after": units.duration(after), "change": verdict})
    table = Table([diff.grouping, ">before", ">after", ">change"], rows)
    return View(
        "Difference of two profiles", [figures, table], " → ".join(differences(diff.before.plan, diff.after.plan))
    )
