import json
from functools import partial

import numpy as np
import pytest
from PIL import Image

from otxgraph import OtxgraphError
from otxgraph.runtime.worker_session import Port
from otxgraph.tasks import FasterRCNNModel, ResnetModel, SSDModel, YOLOModel, boxes, coco, recipes
from otxgraph.tasks.boxes import Detections
from tests.tasks import zoo

MODELS = {
    "ssd": (SSDModel, zoo.ssd),
    "ssd-mobilenet": (SSDModel, zoo.ssd_mobilenet),
    "faster-rcnn": (FasterRCNNModel, zoo.faster_rcnn),
    "yolov2": (YOLOModel, zoo.yolo_v2),
    "tiny-yolov2": (YOLOModel, partial(zoo.yolo_v2, tiny=True)),
    "yolov3": (YOLOModel, zoo.yolo_v3),
    "tiny-yolov3": (YOLOModel, partial(zoo.yolo_v3, tiny=True)),
    "yolov4": (YOLOModel, zoo.yolo_v4),
}


def score(model, *arguments, **settings):
    model.setup_dataset(*arguments, **settings)
    return model.score_output(model.inference()[0])


@pytest.fixture
def detector(tmp_path):
    return SSDModel(zoo.ssd_mobilenet(tmp_path), provider="cpu", threads=1)


@pytest.mark.parametrize("name", MODELS)
def test_each_detector_gets_its_known_boxes_and_map(name, tmp_path, capsys):
    kind, build = MODELS[name]
    model = kind(build(tmp_path), provider="cpu", threads=1)
    model.setup_dataset(zoo.scenes(tmp_path / "data"))
    outputs, _ = model.inference()
    for found, (_, (x, y, w, h)) in zip(model.predictions(outputs), zoo.SCENES, strict=True):
        np.testing.assert_allclose(found.boxes, [[x, y, x + w, y + h]], atol=2)
        assert found.scores == pytest.approx([0.9], abs=1e-4)
    expected = zoo.MAP | {"accuracy": zoo.MAP["mAP"], "labelled": 3, "samples": 3}
    assert model.score_output(outputs) == pytest.approx(expected)
    assert model.compare_outputs(outputs, outputs)["matched_boxes"] == 3
    assert capsys.readouterr().out == ""


def test_faster_rcnn_is_fed_bgr_at_800_and_padded_with_zeros():
    image = Image.new("RGB", (500, 400), (200, 100, 50))
    fed = recipes.FASTER_RCNN.tensor(image, Port("image", [3, "h", "w"], "tensor(float)"))
    assert fed.shape == (3, 800, 1024) and not fed[:, :, 1000:].any()
    assert fed[:, -1, 999] == pytest.approx([50 - 102.9801, 100 - 115.9465, 200 - 122.7717])


def test_yolov4_is_resized_without_smoothing_and_padded_with_grey():
    stripes = np.tile(np.uint8([0, 255, 0])[None, :, None], (624, 416, 3))
    port = Port("x", ["n", 416, 416, 3], "tensor(float)")
    fed = recipes.YOLO_V4.tensor(Image.fromarray(stripes), port)[0]
    assert (fed[104:312] == 1).all() and fed[:104] == pytest.approx(128 / 255)


def test_cocos_own_layout_is_found_from_either_folder(detector, tmp_path):
    zoo.scenes(tmp_path / "coco/val2017", "../annotations/instances_val2017.json")
    (tmp_path / "coco/annotations/instances_train2017.json").write_text("never read")
    for folder in ("coco", "coco/val2017"):
        assert score(detector, tmp_path / folder)["mAP_50"] == 1


def test_categories_are_matched_by_name_not_by_id(detector, tmp_path):
    data = zoo.scenes(tmp_path / "data", categories={0: "Dog", 18: "cat"}, dog=0)
    assert score(detector, data)["mAP_50"] == 1
    assert score(detector, zoo.scenes(data, categories={17: "dog", 18: "cat"}))["mAP"] == 0


def test_unknown_categories_are_never_guessed_silently(detector, tmp_path):
    data = zoo.scenes(tmp_path / "data", categories={18: "Hund"})
    with pytest.warns(UserWarning, match="their ids are taken for COCO's"):
        assert score(detector, data)["mAP_50"] == 1
    zoo.scenes(data, categories={500: "Hund"}, dog=500)
    with pytest.warns(UserWarning, match="mAP is unknown"):
        assert score(detector, data)["mAP"] is None
    assert score(detector, data, classes=[*"abcdefghijklmnopq", "hund"])["mAP_50"] == 1


def test_a_retrained_yolo_has_the_files_categories_in_order(tmp_path):
    model = YOLOModel(zoo.yolo_v3(tmp_path, classes=3), provider="cpu", threads=1)
    data = zoo.scenes(tmp_path / "data", categories={4: "nut", 5: "bolt", 9: "person"}, dog=5)
    assert score(model, data)["mAP_50"] == 1


def test_an_unreadable_or_resized_image_is_left_out_of_map(detector, tmp_path):
    data = zoo.scenes(tmp_path / "data")
    (data / "0.bmp").write_bytes(b"BM")
    Image.open(data / "2.bmp").resize((256, 256)).save(data / "2.bmp")
    with pytest.warns(UserWarning) as caught:
        scores = score(detector, data)
    assert (scores["mAP"], scores["labelled"], scores["samples"]) == (pytest.approx(1), 1, 2)
    assert ["0.bmp" in str(caught[0].message), "2.bmp" in str(caught[1].message)] == [True, True]


def test_finding_nothing_scores_zero_and_agreement_needs_no_labels(detector, tmp_path):
    detector.setup_dataset(zoo.scenes(tmp_path / "data"))
    outputs, _ = detector.inference()
    nothing = [[*result[:3], np.float32([0])] for result in outputs]
    assert detector.score_output(nothing)["mAP"] == 0
    detector.setup_dataset(zoo.scenes(tmp_path / "bare", file=None))
    assert detector.score_output(outputs)["mAP"] is None
    compared = detector.compare_outputs(outputs, [nothing[0], *outputs[1:]])
    assert (compared["agreement_ratio"], compared["unmatched_boxes"]) == (0.8, 1)
    with pytest.warns(UserWarning, match="agreement shows little"):
        assert detector.compare_outputs(nothing, nothing)["agreement_ratio"] == 1


def row(left, kind=0, score=0.9):
    return [left, 0, left + 10, 10], kind, score


@pytest.mark.parametrize(
    ("first", "second", "pairs", "alone"),
    [
        ([row(0), row(50)], [row(50), row(1)], 2, 0),
        ([row(0)], [row(4)], 0, 2),
        ([row(0)], [row(0, kind=1)], 0, 2),
        ([row(0)], [row(0), row(1)], 1, 1),
        ([row(0), row(3)], [row(0), row(-3)], 2, 0),
        ([row(0, score=0.301)], [row(0, score=0.299)], 1, 0),
        ([row(0)], [row(0, score=0.1)], 0, 1),
        ([row(0, score=0.1)], [row(50, score=0.29)], 0, 0),
        ([row(0)], [row(np.nan)], 0, 1),
        ([([5, 5, 5, 9], 0, 0.9)], [([5, 5, 5, 9], 0, 0.9)], 1, 0),
    ],
)
def test_boxes_are_paired_one_to_one_within_their_class(first, second, pairs, alone):
    sides = [Detections.of(*zip(*rows, strict=True)) for rows in (first, second)]
    for a, b in (sides, sides[::-1]):
        overlaps, left = boxes.match(a, b, 0.3)
        assert (len(overlaps), left) == (pairs, alone)


def test_cocos_classes_have_their_ids():
    ids = {name: key for key, name in enumerate(coco.CLASSES_BY_ID, 1)}
    assert len(coco.CLASSES) == 80
    assert [ids[n] for n in ("stop sign", "bottle", "toilet", "toothbrush")] == [13, 44, 70, 90]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda whole: "{", "is not valid JSON"),
        (lambda whole: json.dumps(whole | {"images": [{"id": 1}]}), "is not COCO JSON"),
        (lambda whole: json.dumps(whole | {"images": []}), "has none of the images"),
        (lambda whole: json.dumps(whole).replace("bbox", "other"), "has no bbox"),
    ],
)
def test_bad_annotations_are_named(detector, tmp_path, change, message):
    file = zoo.scenes(tmp_path / "data") / "annotations.json"
    file.write_text(change(json.loads(file.read_text())))
    with pytest.raises(OtxgraphError, match=f"annotations.json: .*{message}"):
        score(detector, file.parent, labels=file)


@pytest.mark.parametrize(
    ("kind", "build"),
    [
        (YOLOModel, zoo.ssd),
        (SSDModel, zoo.faster_rcnn),
        (ResnetModel, zoo.yolo_v2),
        (ResnetModel, zoo.ssd),
    ],
)
def test_a_model_of_another_family_is_refused(kind, build, tmp_path):
    with pytest.raises(OtxgraphError, match=f"not a model that {kind.__name__} knows"):
        score(kind(build(tmp_path), provider="cpu"), zoo.scenes(tmp_path / "data", file=None))


def test_a_recipe_that_crops_is_refused(detector, tmp_path):
    detector.recipe = recipes.Recipe("crop")
    with pytest.raises(OtxgraphError, match="its recipe crops"):
        score(detector, zoo.scenes(tmp_path / "data"))
