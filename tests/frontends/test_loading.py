import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest

import nnkit
from tests.support import assert_close, make_model, node, rand

X, W = rand(2, 64), rand(64, 64)


def linear():
    return make_model([node("MatMul", "x w", "y")], {"x": X}, {"w": W})


def save_with_data(folder, location="weights.bin"):
    """The model, with its weight in a file beside it that it calls `location`."""
    folder.mkdir(exist_ok=True, parents=True)
    model = linear()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    model.graph.initializer[0].external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_is_linear(source):
    assert_close(nnkit.compile(source, backends=["numpy"]).run(X)["y"], X @ W)


def test_every_kind_of_source_gives_the_same_model(tmp_path, monkeypatch):
    data, path = linear().SerializeToString(), tmp_path / "naïve model.bin"
    path.write_bytes(data)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (path, str(path), path.name, f"~/{path.name}", data, bytearray(data), io.BytesIO(data), linear()):
        assert_is_linear(source)
    assert nnkit.load(path).name == "naïve model"


def test_a_model_does_not_depend_on_its_file_once_loaded(tmp_path):
    model = nnkit.load(path := save_with_data(tmp_path))
    path.unlink()
    (tmp_path / "weights.bin").write_bytes(b"")
    assert_is_linear(model)


def test_loading_leaves_the_proto_alone():
    proto = linear()
    nnkit.load(proto)
    assert proto == linear()


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"just some notes\n", "not an ONNX model"),
        (b'{"model_type": "bert"}', "not an ONNX model"),
        (zipped(), "zip archive"),
        (pickle.dumps({}), "pickle"),
        (gzip.compress(b"model"), "gzip"),
        (b'\x10\0\0\0\0\0\0\0{"weight": {}}', "safetensors"),
        (b"\x14\0\0\0ORTM\0\0", "ONNX Runtime's own format"),
        (linear().SerializeToString()[:9000], "cut short"),
        (onnx.numpy_helper.from_array(X, "x").SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, data, cause):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(nnkit.ModelError, match=rf"model\.onnx.*{cause}"):
        nnkit.load(tmp_path / "model.onnx")


def test_a_model_cut_at_any_byte_is_refused():
    data = make_model([node("Add", "x w", "y")], {"x": X}, {"w": W[0, :1]}).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(nnkit.ModelError):
            nnkit.load(data[:length])


def test_a_wrong_path_suggests_the_nearest_model(tmp_path):
    onnx.save(linear(), tmp_path / "resnet.onnx")
    with pytest.raises(nnkit.ModelError, match=r'no such file.*Did you mean "resnet\.onnx"'):
        nnkit.load(tmp_path / "resnt.onnx")
    with pytest.raises(nnkit.ModelError, match=r"folder.*resnet\.onnx"):
        nnkit.load(tmp_path)


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("sample:digit", 'Did you mean "digits"'),
        ("hf://owner/repo", "name a file"),
        ("/no/such/folder/model.onnx", "check the path"),
        (42, "pass a path"),
        (io.StringIO(), '"rb"'),
    ],
)
def test_a_source_that_cannot_be_a_model_says_what_would_do(source, cure):
    with pytest.raises(nnkit.ModelError, match=cure):
        nnkit.load(source)


def test_external_data_is_found_from_a_bare_file_name(tmp_path, monkeypatch):
    save_with_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert_is_linear("model.onnx")


def test_a_model_whose_external_data_was_read_back_in_loads(tmp_path):
    """Such a tensor says, after its data, that its location is the default. Quantisers write these too."""
    assert_is_linear(onnx.load(save_with_data(tmp_path)).SerializeToString())


def test_missing_or_short_external_data_is_named(tmp_path):
    path = save_with_data(tmp_path)
    with pytest.raises(nnkit.ModelError, match="load it by its path"):
        nnkit.load(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(W.tobytes()[:-1])
    with pytest.raises(nnkit.ModelError, match=r'"weights\.bin" ends before the data of tensor "w"'):
        nnkit.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(nnkit.ModelError, match=r'"weights\.bin" is missing'):
        nnkit.load(path)


@pytest.mark.parametrize(
    "location", ["../private.bin", "..\\private.bin", "{}/private.bin", "link.bin", "up/private.bin"]
)
def test_external_data_outside_the_folder_is_never_read(tmp_path, location):
    (tmp_path / "private.bin").write_bytes(W.tobytes())
    path = save_with_data(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "private.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(nnkit.ModelError, match="outside the model's folder"):
        nnkit.load(path)


@pytest.fixture
def hub_cache(tmp_path):
    """A repo's folder as the Hugging Face cache has it: links into one folder of blobs."""
    save_with_data(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots" / "1234" / "onnx").mkdir(parents=True)
    for blob, name in enumerate(["model.onnx", "weights.bin"]):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / str(blob))
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    return snapshot.parent


def test_a_model_in_the_hugging_face_cache_loads(hub_cache):
    assert_is_linear(hub_cache / "onnx" / "model.onnx")


def test_a_model_on_the_hub_comes_with_its_external_data(hub_cache, monkeypatch):
    asked = []

    def download(repo, file, revision):
        asked.append((repo, file, revision))
        return str((hub_cache / file).resolve(strict=True))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert_is_linear("hf://owner/repo@v2/onnx/model.onnx")
    assert asked == [("owner/repo", "onnx/model.onnx", "v2"), ("owner/repo", "onnx/weights.bin", "v2")]
    with pytest.raises(nnkit.ModelError, match=r'"other\.onnx" could not be fetched from owner/repo'):
        nnkit.load("hf://owner/repo/other.onnx")


def test_a_mutated_model_loads_and_runs_or_gives_an_nnkit_error():
    branch = onnx.helper.make_graph([node("Neg", "p", "n")], "branch", [], [onnx.ValueInfoProto(name="n")])
    nodes = [
        node("Conv", "x w", "c", pads=[1, 1, 1, 1], strides=[1, 1]),
        node("MaxPool", "c", "p", kernel_shape=[2, 2]),
        node("If", "yes", "i", then_branch=branch, else_branch=branch),
        node("Reshape", "i shape", "r"),
        node("Gather", "r rows", "g", axis=0),
        node("Softmax", "g", "y", axis=-1),
    ]
    feeds = {"x": rand(1, 2, 4, 4), "yes": np.array(True)}
    data = make_model(nodes, feeds, {"w": rand(2, 2, 1, 1), "shape": [2, -1], "rows": [1, 0]}).SerializeToString()
    random, ran = np.random.default_rng(0), 0
    for _ in range(1500):
        mutant = bytearray(data)
        for place in random.integers(len(data), size=random.integers(1, 3)):
            mutant[place] = random.choice([0, 1, 2, 127, 255, random.integers(256)])
        try:
            nnkit.compile(mutant, backends=["numpy"]).run(feeds)
            ran += 1
        except nnkit.Error:
            pass
    assert 30 < ran < 1400
