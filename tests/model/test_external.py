"""External data is read from the model's own folder, and from nowhere else."""

import sys

import pytest
from click.testing import CliRunner
from onnx import AttributeProto

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.cli.group import group
from otxgraph.model.protos import set_external
from otxgraph.model.sources import open_source
from tests.support import parse, save

links = pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")

LINEAR = "g (float[1,40] x) => (float[1,40] y) { a = MatMul(x, w) y = Add(a, b) }"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def external_model(folder):
    folder.mkdir(exist_ok=True, parents=True)
    model = parse(LINEAR, w=(40, 40), b=(40,))
    return save(folder, model, save_as_external_data=True, location="w.bin")


def attribute(body, kind=AttributeProto.TENSOR):
    return body.node.add(op_type="Constant").attribute.add(name="value", type=kind)


PLACES = {
    "initializer": lambda m: m.graph.initializer.add(),
    "constant": lambda m: attribute(m.graph).t,
    "mistyped constant": lambda m: attribute(m.graph, AttributeProto.INT).t,
    "tensors": lambda m: attribute(m.graph, AttributeProto.TENSORS).tensors.add(),
    "subgraph": lambda m: attribute(m.graph, AttributeProto.GRAPH).g.initializer.add(),
    "mistyped subgraph": lambda m: attribute(m.graph).g.initializer.add(),
    "graphs": lambda m: attribute(attribute(m.graph, AttributeProto.GRAPHS).graphs.add()).t,
    "sparse values": lambda m: m.graph.sparse_initializer.add().values,
    "sparse indices": lambda m: m.graph.sparse_initializer.add().indices,
    "sparse attribute": lambda m: attribute(m.graph).sparse_tensor.values,
    "function": lambda m: attribute(m.functions.add()).t,
    "function's default": lambda m: m.functions.add().attribute_proto.add().t,
    "training": lambda m: m.training_info.add().algorithm.initializer.add(),
}


def pointing(folder, place="initializer", **entries):
    model = parse(LINEAR, w=(40, 40), b=(40,))
    set_external(PLACES[place](model), entries)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("place", PLACES)
def test_no_tensor_points_outside(tmp_path, place):
    for location in ("../w.bin", "/w.bin", "a\\..\\..\\w.bin", "C:\\w.bin", "*/_ORT_MEM_ADDR_/*"):
        with pytest.raises(OtxgraphError, match="outside the model's folder"):
            otxgraph.load(pointing(tmp_path, place, location=location))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "m.onnx", "offset": "-8"}, "corrupt"),
        ({"location": "m.onnx", "length": "x"}, "corrupt"),
        ({"location": "a\0b"}, "corrupt"),
        ({}, "corrupt"),
        ({"location": "a" * 5000}, "missing"),
        ({"location": "<own file>", "length": str(2**60)}, "truncated"),
    ],
)
def test_a_corrupt_entry(tmp_path, entries, message):
    with pytest.raises(OtxgraphError, match=message):
        otxgraph.load(pointing(tmp_path, **entries))


@pytest.mark.parametrize(
    ("content", "message"), [(None, "is missing"), (LFS, "truncated or a Git LFS")]
)
def test_absent_data(tmp_path, content, message):
    path = external_model(tmp_path)
    (tmp_path / "w.bin").unlink()
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(OtxgraphError, match=rf"model\.onnx: .*w\.bin.*{message}"):
        otxgraph.diff(path)


@links
@pytest.mark.parametrize(
    "command",
    [
        "clusters M",
        "diff M",
        "diff M M",
        "explain M -o out",
        "check M -o out",
        "advise M --apply -o out",
        "bench M",
        "compare M M",
    ],
)
def test_no_command_follows_a_link_out_of_the_folder(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    path = external_model(tmp_path / "download")
    path.with_name("w.bin").rename(tmp_path / "private")
    path.with_name("w.bin").symlink_to(tmp_path / "private")
    ran = CliRunner().invoke(group, [str(path) if w == "M" else w for w in command.split()])
    assert (ran.exit_code, "outside the model's folder" in ran.stderr) == (2, True)
    assert not list(tmp_path.glob("out/*"))


@links
def test_links_to_folders(tmp_path):
    data = external_model(tmp_path / "elsewhere").with_name("w.bin")
    (tmp_path / "model" / "real").mkdir(parents=True)
    (tmp_path / "model" / "real" / "w.bin").write_bytes(data.read_bytes())
    for link, target in (("model/in", "model/real"), ("model/out", "elsewhere"), ("to", "model")):
        (tmp_path / link).symlink_to(tmp_path / target)
    found = open_source(pointing(tmp_path / "to", location="in/w.bin")).external
    assert found == {"in/w.bin": (tmp_path / "model" / "real" / "w.bin").resolve()}
    with pytest.raises(OtxgraphError, match="outside the model's folder"):
        open_source(pointing(tmp_path / "to", location="out/w.bin"))


@links
@pytest.mark.parametrize("folder", ["", "onnx"])
def test_a_snapshot_in_the_hubs_cache(tmp_path, folder):
    """Its files are links to the repository's blobs, and large ones on to the cache's."""
    repository = tmp_path / "models--me--repo"
    blobs = external_model(repository / "blobs").parent
    shared = tmp_path / "blobs" / "ab" / "abcd"
    shared.parent.mkdir(parents=True)
    (blobs / "w.bin").rename(shared)
    (blobs / "w.bin").symlink_to(shared)
    snapshot = repository / "snapshots" / "0123" / folder
    snapshot.mkdir(parents=True)
    for name in ("model.onnx", "w.bin"):
        (snapshot / name).symlink_to(blobs / name)
    assert open_source(snapshot / "model.onnx").external == {"w.bin": shared.resolve()}


@links
def test_a_hub_model_runs_with_its_linked_data(tmp_path, monkeypatch):
    """The Hub's cache links each file to a blob in another folder, which ORT refuses."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    (snapshot / "onnx").mkdir(parents=True)
    external_model(blobs)
    before = {path: path.read_bytes() for path in blobs.iterdir()}
    asked = {}

    def download(repository, file, repo_type, revision):
        if file not in asked:
            (snapshot / file).symlink_to(blobs / file.removeprefix("onnx/"))
        asked[file] = repository, revision
        return str(snapshot / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert otxgraph.check("hf://me/repo@v1/onnx/model.onnx", provider="cpu").verdict == "same"
    assert asked == dict.fromkeys(["onnx/model.onnx", "onnx/w.bin"], ("me/repo", "v1"))
    assert {path: path.read_bytes() for path in blobs.iterdir()} == before
