import pytest

from tests.widgets.lab import NoChromium, open_lab


@pytest.fixture(scope="package")
def shared_lab(tmp_path_factory):
    try:
        with open_lab(tmp_path_factory.mktemp("lab")) as lab:
            yield lab
    except NoChromium as absent:
        pytest.skip(str(absent))


@pytest.fixture
def lab(shared_lab):
    """A test fails if it leaves an error in the browser's console."""
    shared_lab.errors.clear()
    yield shared_lab
    assert shared_lab.errors == []
