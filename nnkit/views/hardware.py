"""The machine, as cards."""

from nnkit.analysis.hardware import BackendState, Cpu, Hardware, Peak
from nnkit.backends.base import Device
from nnkit.views import units
from nnkit.views.blocks import Card, Chip, Facts, Figures, Inline, Note, Row, View
from nnkit.views.palette import GREEN, GREY, VERMILION, backend_colour


def cpu_card(cpu: Cpu) -> Card:
    facts = {
        "usable cores": f"{cpu.usable_cores} of {cpu.cores}",
        "memory": f"{units.size(cpu.memory)}, {units.size(cpu.free_memory)} free",
        "architecture": cpu.architecture,
        "vector features": Inline([Chip(name) for name in cpu.vector_features] or ["none"]),
    }
    return Card("CPU", cpu.name, [Facts(facts)])


def device_card(device: Device, id: str) -> Card:
    facts = Facts({"platform": device.platform, **device.facts})
    return Card(f"{id} device", device.name, [facts], Chip(device.kind), backend_colour(id))


def _peak_figures(peak: Peak) -> Figures:
    return Figures(
        {"peak float32": units.amount(peak.flops, "FLOP/s"), "bandwidth": units.amount(peak.bandwidth, "B/s")}
    )


def backend_card(state: BackendState) -> Card:
    if not state.available:
        body = [Note(f"Cause: {state.cause}", VERMILION), Note(f"Cure: {state.cure}", GREEN) if state.cure else None]
        return Card("backend", state.id, body, Chip("unavailable", VERMILION), GREY)
    facts = {
        "precisions": ", ".join(state.precisions),
        "capabilities": Inline([Chip(name.lower()) for name in state.capabilities] or ["none"]),
    }
    peak = _peak_figures(state.peak) if state.peak else None
    badge = Chip("ready", GREEN) if state.listed else Chip("ready, not listed")
    return Card("backend", state.id, [peak, Facts(facts)], badge, backend_colour(state.id))


def hardware_view(hardware: Hardware) -> View:
    states = hardware.backends.values()
    devices = [device_card(device, state.id) for state in states for device in state.devices]
    return View("Hardware", [Row([cpu_card(hardware.cpu), *devices]), Row([*map(backend_card, states)])])
