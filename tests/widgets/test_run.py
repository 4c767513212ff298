"""Inputs, outputs, the history and the profile, in JupyterLab."""

import io
import json
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

import nnkit
from tests.support import make_model, node

DIGITS = nnkit.load("sample:digits")
UPLOAD = "Upload a photo or an array for image"


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def reads(bench, word):
    bench.press("Run")
    expect(bench(".nk-result:not(.nk-stale) .nk-answer")).to_have_text(word)


def test_inputs_come_from_samples_files_photos_and_the_notebook(lab):
    seven, _, nine, zero = DIGITS.examples["image"][:4]
    bench = lab.explore("backends=['numpy']", "mine = nnkit.load('sample:digits').examples['image'][4]")
    bench.type("Seed", "1")
    reads(bench, "eight")
    bench.upload(UPLOAD, "nine.npy", saved(lambda file: np.save(file, nine)))
    expect(bench.field("Source of image")).to_have_value("nine.npy")
    reads(bench, "nine")
    bench.upload(UPLOAD, "zero.npz", saved(lambda file: np.savez(file, image=zero[None], label=0)))
    expect(bench.field("Source of image")).to_have_value("zero.npz")
    reads(bench, "zero")
    bench.choose("Source of image", "notebook: mine")
    reads(bench, "one")

    ink_on_paper = Image.fromarray(np.uint8(255 - 255 * seven[0])).resize((64, 64), Image.Resampling.NEAREST)
    bench.upload(UPLOAD, "seven.png", saved(lambda file: ink_on_paper.save(file, "PNG")))
    bench.shows(".nk-input", "64×64 pixels become 8×8")
    bench.choose("colours", "grey, inverted")
    reads(bench, "seven")

    bench.type("batch", "3")
    bench.press("Run")
    bench.shows(".nk-output", "float32 3×10")
    bench.press("picture")
    expect(bench(".nk-output img")).to_be_visible()
    bench.press("table")
    expect(bench(".nk-output tbody tr")).to_have_count(3)


def test_a_model_and_its_class_names_can_be_uploaded(lab):
    weights = np.zeros((4, 400_000), np.float32)  # too large for one message
    nodes = [node("MatMul", "x w", "wide"), node("Slice", "wide start end axis", "few"), node("Add", "few bias", "y")]
    constants = {"w": weights, "start": [0], "end": [3], "axis": [1], "bias": np.float32([0, 0, 1])}
    model = make_model(nodes, {"x": np.zeros((1, 4), np.float32)}, constants)
    bench = lab.explore("backends=['numpy']")
    bench.upload("Upload a model", "mine.onnx", model.SerializeToString())
    bench.shows(".nk-overview", "mine")
    reads(bench, "class 2")
    bench.upload("Upload class names, one to a line", "names.txt", "ant\r\nbee\r\ncrème\r\n".encode("utf-8-sig"))
    expect(bench(".nk-answer")).to_have_text("crème")


def test_a_run_that_never_ends_can_be_cancelled(lab):
    build = """
from tests.support import body, make_model, node
turn = body([node("Identity", "go", "again"), node("Neg", "a", "b")], "i:int64 go:bool a", "again:bool b")
model = make_model([node("Loop", "turns _ x", "y", body=turn)], {"turns": np.array(1), "x": np.ones(3, np.float32)})
feeds = [{"turns": np.array(turns), "x": np.ones(3, np.float32)} for turns in (2**60, 1)]"""
    bench = lab.explore("model, feeds, backends=['numpy']", build)
    bench.press("Run")
    bench.shows(".nk-busy", "Running")
    bench.press("Cancel")
    expect(bench(".nk-busy")).to_have_count(0)
    bench.type("Feed", "2")
    bench.press("Run")
    bench.shows(".nk-output td", "-1")


def test_the_history_compares_configurations_and_restores_one(lab):
    bench = lab.explore("backends=['numpy']")
    reads(bench, "seven")
    bench.choose("precision", "bfloat16")
    expect(bench(".nk-stale")).to_be_visible()
    reads(bench, "seven")
    history = bench.tab("History")
    history.shows("tr", re.compile(r"precision: bfloat16.*\de-0\d"), re.compile(r"precision: float32.*1\.00×"))
    history.press("Make run 2 the baseline")
    history.shows("tr", re.compile(r"precision: bfloat16.*1\.00×"))
    history.press("Restore run 1")
    expect(bench.field("precision")).to_have_value("float32")


def test_the_profile_sorts_groups_draws_and_differs(lab):
    bench = lab.explore("backends=['numpy']")
    profile = bench.tab("Profile")
    profile.press("Profile")
    for _ in range(2):
        profile("th", "#").click()
    steps = [int(text) for text in profile("tbody td:first-child").all_inner_texts()]
    assert steps == list(range(len(steps))) != []
    for grouping, name in [("op", "conv"), ("scope", "block"), ("backend", "numpy"), ("source", "down/conv")]:
        profile.press(grouping)
        profile.shows("td:first-child", re.compile(f"^{name}$"))
    profile("[data-node]", "down/conv").click()
    expect(bench(".nk-selected")).to_contain_text("down/conv")

    for view in ("arena", "roofline", "timeline"):
        profile.press(view)
        expect(profile.get_by_role("img", name=view)).to_be_visible()
    profile("rect[data-node*='block/conv1']").last.click()
    expect(bench(".nk-selected")).to_contain_text("block/conv1")
    assert sum(event["ph"] == "X" for event in json.loads(profile.download("Chrome trace"))["traceEvents"]) > 5

    bench.field("disable_compile").click()
    profile.press("Profile", "difference")
    profile.shows(".nk-sortable", re.compile(r"\d× (slower|faster)"), "block/norm1")
