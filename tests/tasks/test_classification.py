import json

import numpy as np
import pytest
from PIL import Image

from otxgraph import OtxgraphError, tasks
from otxgraph.runtime.worker_session import Port
from tests.tasks import zoo
from tests.tasks.zoo import COLOURS, paint

FAMILIES = {
    "resnet": {"ports": ("data", "resnetv17_dense0_fwd")},
    "mobilenet": {"ports": ("input", "output"), "batch": "batch_size"},
    "shufflenet": {"ports": ("gpu_0/data_0", "gpu_0/softmax_1"), "batch": 1, "softmax": True},
    "squeezenet": {
        "ports": ("data_0", "softmaxout_1"),
        "batch": 1,
        "tail": "1000,1,1",
        "softmax": True,
    },
    "googlenet": {
        "ports": ("data_0", "prob_1"),
        "batch": 1,
        "softmax": True,
        "units": zoo.caffe_units,
    },
}
NAMES = [f"n{index:08} thing {index}, synonym{index}" for index in range(1000)]


def score(model, *arguments, **settings):
    model.setup_dataset(*arguments, **settings)
    return model.score_output(model.inference()[0])


@pytest.fixture
def flat(tmp_path):
    """Images of the classes 7, 281 and 999."""
    for name, colour in zip(("a.png", "b 2.PNG", "c.png"), COLOURS.values(), strict=True):
        paint(tmp_path / name, colour)
    return tmp_path


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gets_its_known_scores(family, tmp_path):
    model = tasks.find(family)(zoo.classifier(tmp_path, **FAMILIES[family]), provider="cpu")
    model.setup_dataset(zoo.class_folders(tmp_path / "data"))
    outputs, _ = model.inference()
    assert model.score_output(outputs) == {
        "accuracy": 0.6,
        "top1_accuracy": 0.6,
        "top5_accuracy": 0.8,
        "labelled": 5,
        "samples": 5,
    }
    best = model.predictions(outputs)
    assert [each[0][0] for each in best] == [281, 7, 7, 7, 999]
    assert [index for index, _ in best[2]] == [7, 8, 9, 10, 11]
    chances = np.exp(-0.3 * np.arange(5) ** 2)
    assert [chance for _, chance in best[2]] == pytest.approx(chances / chances.sum(), abs=0.01)
    swapped = [outputs[4], *outputs[1:]]
    assert model.compare_outputs(outputs, swapped)["agreement_ratio"] == 0.8


def test_the_wrong_family_gets_other_scores(tmp_path):
    model = tasks.ResnetModel(zoo.classifier(tmp_path, **FAMILIES["googlenet"]), provider="cpu")
    assert score(model, zoo.class_folders(tmp_path / "data"))["accuracy"] < 0.6


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (100, 100)])
def test_the_crop_is_the_centre_of_the_image_at_256(size):
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    image = Image.fromarray(noise)
    width, height = (round(n * 256 / min(size)) for n in size)
    scaled = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    crop = scaled[height // 2 - 112 :, width // 2 - 112 :][:224, :224]
    got = tasks.ResnetModel.recipe.tensor(image, Port("x", ["N", 3, 224, 224], "tensor(float)"))
    np.testing.assert_allclose(got[0], zoo.imagenet_units(crop).transpose(2, 0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "kind", "expected"),
    [
        ([1, 3, 299, 299], "float", (1, 3, 299, 299)),
        (["N", 3, "H", None], "float16", (1, 3, 224, 224)),
        ([1, 160, 192, 3], "float", (1, 160, 192, 3)),
        ([], "float", (1, 3, 224, 224)),
    ],
)
def test_the_input_decides_size_layout_and_type(shape, kind, expected):
    strip = Image.new("RGB", (20000, 2), COLOURS[7])
    got = tasks.ResnetModel.recipe.tensor(strip, Port("x", shape, f"tensor({kind})"))
    assert (got.shape, got.dtype.name.removesuffix("32")) == (expected, kind)
    assert got.max() == pytest.approx(zoo.imagenet_units(COLOURS[7])[0], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("val.txt", "a.png 7\nb 2.PNG 281\nc.png 5\n", "utf-8"),
        ("labels.csv", "image,label\r\na.png,7\r\n\r\nb 2.png,281\r\nc.png,5", "utf-8-sig"),
        ("labels.csv", 'My labels;;\nid;Label;file\n0;7.0;a\n1;2.81E+02;"b 2"\n2;5;c', "cp1252"),
        ("labels.tsv", "7\tval\\a.png\n281\t./b 2.PNG\n5\tc.png", "utf-16"),
        ("labels.json", '{"a.png": 7, "b 2.PNG": "281", "c.png": 5}', "utf-8"),
        ("labels.txt", "a.png Thing_7\nb 2.PNG thing 281, synonym281\nc.png n00000005", "utf-8"),
    ],
)
def test_label_files(resnet, flat, name, text, encoding):
    (flat / name).write_bytes(text.encode(encoding))
    (flat / "synset.txt").write_text("\n".join(NAMES))
    assert score(resnet, flat)["accuracy"] == pytest.approx(2 / 3)


def test_coco_json_labels_a_classifier(resnet, flat):
    whole = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "c.png"}],
        "annotations": [{"image_id": 1, "category_id": 1}, {"image_id": 2, "category_id": 1}],
        "categories": [{"id": 1, "name": "synonym7"}],
    }
    (flat / "val.json").write_text(json.dumps(whole))
    with pytest.warns(UserWarning, match="Only 2 of 3 images have a label"):
        scores = score(resnet, flat, classes=NAMES)
    assert (scores["accuracy"], scores["labelled"]) == (0.5, 2)


@pytest.mark.parametrize(
    "listed", [NAMES, {"id2label": dict(enumerate(NAMES))}, [name.split(" ", 1) for name in NAMES]]
)
def test_named_folders_are_looked_up_among_the_classes(resnet, tmp_path, listed):
    paint(tmp_path / "data/val/n00000007/images/a.png", COLOURS[7])
    paint(tmp_path / "data/val/Synonym281/a.png", COLOURS[281])
    (tmp_path / "names.json").write_text(json.dumps(listed))
    assert score(resnet, tmp_path / "data", classes=tmp_path / "names.json")["accuracy"] == 1


def test_a_folder_for_every_class_is_taken_in_sorted_order(tmp_path):
    model = tasks.ResnetModel(zoo.classifier(tmp_path, tail="20"), provider="cpu")
    for letter in "abcdefghijklmnopqrst":
        (tmp_path / "data" / letter).mkdir(parents=True)
    paint(tmp_path / "data/h/x.png", COLOURS[7])
    paint(tmp_path / "data/t/x.png", COLOURS[999])
    assert score(model, tmp_path / "data")["accuracy"] == 1


def test_folders_that_cannot_be_placed_give_no_accuracy(resnet, tmp_path):
    paint(tmp_path / "cat/a.png", COLOURS[7])
    paint(tmp_path / "dog/a.png", COLOURS[281])
    with pytest.warns(UserWarning, match="names 2 classes and the model has 1,000"):
        assert score(resnet, tmp_path)["accuracy"] is None


def test_agreement_needs_no_labels_and_nan_is_no_answer(resnet, flat):
    resnet.setup_dataset(flat)
    outputs, _ = resnet.inference()
    assert resnet.score_output(outputs)["accuracy"] is None
    spoiled = [[outputs[0][0].copy()], *outputs[1:]]
    spoiled[0][0][0, 500] = np.nan
    assert resnet.compare_outputs(outputs, spoiled)["agreement_ratio"] == pytest.approx(2 / 3)
    with pytest.raises(OtxgraphError, match="2 results for 3 readable images"):
        resnet.score_output(outputs[1:])
    with pytest.raises(OtxgraphError, match="Runs of 3 and 2 samples"):
        resnet.compare_outputs(outputs, outputs[1:])


@pytest.mark.parametrize(
    ("text", "classes", "message"),
    [
        ("a.png 1000", None, "the label 1000, and the model's classes are 0 to 999"),
        ("a.png 7\na.png 8", None, "line 2: gives a.png a second label"),
        ("a.png 7\nc.png 9\nb 2.png N/A", None, "'N/A' is not an index"),
        ("a.png 7\nc.png 9\nb 2.png N/A", NAMES, "'N/A' is not an index"),
        ("a.png,7,8", None, "line 1: has 2 values"),
        ("7\n281\n999", None, "labels none of the images"),
        ("a.png wolf", NAMES, "'wolf' is not among the classes"),
        ("a.png crane", ["crane", "crane", *NAMES[2:]], "the name of 2 classes"),
        ("a.png 7", NAMES[1:], "999 classes are named, and the model scores 1,000"),
    ],
)
def test_doubtful_labels_are_refused(resnet, flat, text, classes, message):
    (flat / "mine.txt").write_text(text)
    with pytest.raises(OtxgraphError, match=message):
        score(resnet, flat, labels=flat / "mine.txt", classes=classes)


def test_a_name_that_fits_two_images_is_refused(resnet, tmp_path):
    paint(tmp_path / "x/a.png", COLOURS[7])
    paint(tmp_path / "y/a.png", COLOURS[281])
    (tmp_path / "labels.txt").write_text("x/a.png 7\ny/a.png 281")
    assert score(resnet, tmp_path)["accuracy"] == 1
    (tmp_path / "labels.txt").write_text("a.png 7")
    with pytest.raises(OtxgraphError, match=r"2 images are named a\.png"):
        resnet.setup_dataset(tmp_path)


def test_classes_are_found_however_they_are_capitalized():
    from otxgraph.tasks import FasterRcnnModel, MobileNetModel, YoloModel

    assert (FasterRcnnModel, MobileNetModel) == (tasks.FasterRCNNModel, tasks.MobilenetModel)
    assert YoloModel is tasks.YOLOModel is tasks.find("yolo")
    assert not hasattr(tasks, "VggModel")
