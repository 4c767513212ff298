import base64
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import nnkit
from nnkit.backends.numpy import NumpyBackend
from nnkit.views import units
from nnkit.views.tensor import feature_maps, tensor_view
from tests.analysis.faults import backend
from tests.support import rand

HOSTILE = "<script>alert(1)</script>\"'\\:&amp; {x} $a$ 层/слой"
KEPT_WHEN_UNTRUSTED = {"div", "span", "table", "thead", "tbody", "tr", "th", "td", "details", "summary", "img"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.images, self.text = set(), set(), [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(dict(attrs))
        if tag == "img":
            kind, _, data = dict(attrs)["src"].partition(";base64,")
            picture = io.BytesIO(base64.b64decode(data))
            self.images.append(ElementTree.parse(picture) if kind == "data:image/svg+xml" else Image.open(picture))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def results():
    """One of each kind, for a model and a backend with hostile names."""
    b = nnkit.GraphBuilder(HOSTILE)
    product = b.MatMul(b.input(f"{HOSTILE} in", (4, 8)), rand(8, 8), name=f"{HOSTILE}\x1b[2J\x00")
    model, x = b.build(b.Log(product, name=f"{HOSTILE} out")), rand(4, 8)
    with backend(NumpyBackend, "<b>&"):
        reference = nnkit.compile(model, disable_compile=True)
        session = nnkit.compile(model, backends=["<b>&"], precision={product.name: "bfloat16"})
        profile, bisection = session.profile(x, runs=1), nnkit.bisect(reference, session, x)
        made = [model, session, session.plan, session.config, session.run(x, fetch=[product.name]), profile]
        made += [profile.by("source"), profile.diff(reference.profile(x, runs=1)), nnkit.ranges(session, x)]
        return [*made, bisection, bisection.comparison, bisection.comparison.blame()]


def test_every_result_has_a_static_form_in_which_names_stay_text(results):
    for result in results:
        bundle = result._repr_mimebundle_()
        page = Page(bundle["text/html"])
        assert page.tags <= KEPT_WHEN_UNTRUSTED, type(result)
        assert page.attributes <= {"style", "class", "src", "alt"}
        assert "var(" not in bundle["text/html"]
        for text in (page.text, bundle["text/plain"]):
            assert HOSTILE in text, type(result)
            assert not {"\x1b", "\x00"} & {*text}


def test_a_report_is_one_offline_page_with_versions_hardware_and_options(results, tmp_path):
    path = nnkit.report(*results, None).save(tmp_path / "new" / "report.html")
    page = Page(path.read_text(encoding="utf-8"))
    assert page.tags <= KEPT_WHEN_UNTRUSTED | {"html", "head", "meta", "title", "style", "body", "h1", "section"}
    assert "href" not in page.attributes
    assert len(page.images) >= 5
    for words in (HOSTILE, np.__version__, "usable cores", "memory_planner", "The lowered graph", "First divergence"):
        assert words in page.text
    with pytest.raises(nnkit.Error, match="cannot show a str"):
        nnkit.report("plan")


def test_a_notebook_gets_the_first_rows_of_a_long_table_and_a_report_all():
    b = nnkit.GraphBuilder()
    x = b.input("x", (2,))
    for index in range(400):
        x = b.Tanh(x, name=f"layer{index}")
    ranges = nnkit.ranges(nnkit.compile(b.build(x), disable_compile=True))
    assert "layer399" not in ranges._repr_mimebundle_()["text/html"]
    with nnkit.registry.isolated():
        assert "layer399" in nnkit.report(ranges).to_html()


@pytest.mark.parametrize(
    "data",
    [
        rand(1, 100, 7, 7),
        rand(2, 3, 4, 5, 6),
        rand(1, 3000),
        rand(3000, 1),
        rand(1, 20, 1, 1),
        rand(4, 9).astype(ml_dtypes.bfloat16),
        rand(4, 9) > 0,
        np.array([[-1e308, 1e308, 0]] * 9),
        np.array([[5e-324, 0, 0]] * 9),
        np.full((4, 9), 2**62),
        np.full((4, 9), np.nan),
        np.full((4, 9), 1e30, np.float32),
        np.zeros((0, 3)),
        np.float32(3),
        np.array([["<b>"] * 9] * 4, object),
        [rand(4, 9), rand(2)],
        None,
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_tensor_can_be_shown(data):
    view = tensor_view(data, "t")
    assert Page(view.__html__()).tags <= KEPT_WHEN_UNTRUSTED
    assert "NaN, inf" in str(view)


@pytest.mark.parametrize("channels_last", [False, True])
def test_feature_maps_show_each_channel_by_its_sign(channels_last):
    x = np.ones((1, 3, 16, 16)) * np.array([-1, 1, np.nan]).reshape(3, 1, 1)
    (sheet,) = Page(feature_maps(np.moveaxis(x, 1, -1) if channels_last else x).__html__()).images
    colours = [bytes(sheet.getpixel((sheet.width * at // 6, 5))[:3]).hex() for at in (1, 3, 5)]
    assert colours == ["0072b2", "d55e00", "cc79a7"]


def test_units():
    assert [units.duration(s) for s in (0, 2.4e-8, 9.996e-4, -0.0123, 1234)] == [
        "0",
        "24 ns",
        "1.00 ms",
        "-12.3 ms",
        "1234 s",
    ]
    assert [units.size(n) for n in (0, 512, 1536, 2**30)] == ["0 B", "512 B", "1.50 KiB", "1.00 GiB"]
    assert [units.number(x) for x in (3.0, 0.12345, 12345.6, 1e20, np.inf)] == ["3", "0.123", "12,345", "1e+20", "inf"]
