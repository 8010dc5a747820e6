import gc
import io
import sys
import weakref

import numpy as np
import pytest
from PIL import Image

from otxgraph import OtxgraphError
from otxgraph.tasks import ImageFolder
from tests.tasks.zoo import COLOURS, paint


@pytest.mark.parametrize(
    ("name", "mode", "value", "expected"),
    [
        ("grey.JPG", "L", 90, (90, 90, 90)),
        ("alpha.Png", "RGBA", (10, 20, 30, 128), (10, 20, 30)),
        ("grey-alpha.png", "LA", (90, 5), (90, 90, 90)),
        ("print.JPEG", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("deep.png", "I;16", 90 * 257, (90, 90, 90)),
        ("palette.GIF", "P", (0, 0, 255), (0, 0, 255)),
        ("bits.tiff", "1", 1, (255, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, mode, value, expected):
    Image.new(mode, (16, 8), value).save(tmp_path / name)
    (picture,) = ImageFolder(tmp_path)
    assert (picture.image.mode, picture.path.name) == ("RGB", name)
    assert picture.image.getpixel((3, 3)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
def test_images_are_turned_as_exif_says(tmp_path, suffix):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        image.save(tmp_path / f"{orientation}.{suffix}", exif=exif)
    pictures = list(ImageFolder(tmp_path))
    assert [picture.image.size for picture in pictures] == [(16, 8)] * 4 + [(8, 16)] * 4
    stored = np.asarray(pictures[0].image)
    turned = stored.swapaxes(0, 1)
    upright = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    upright += [turned, turned[:, ::-1], turned[::-1, ::-1], turned[::-1]]
    for picture, expected in zip(pictures, upright, strict=True):
        np.testing.assert_array_equal(picture.image, expected)


def test_unreadable_files_are_named_and_counted_and_shift_no_label(resnet, tmp_path):
    whole = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(whole, "JPEG")
    for label, colour in COLOURS.items():
        paint(tmp_path / str(label) / "z.png", colour)
    (tmp_path / "281/cut.jpg").write_bytes(whole.getvalue()[:1000])
    (tmp_path / "7/empty\x1b.png").touch()
    (tmp_path / "7/link.png").symlink_to("gone")
    (tmp_path / "7/._z.png").write_text("macOS")
    (tmp_path / "7/notes.txt").write_text("no image")
    (tmp_path / "7/again").symlink_to(tmp_path)
    resnet.setup_dataset(tmp_path)
    with pytest.warns(UserWarning, match=r"3 unreadable files .*cut\.jpg .*empty\\x1b\.png"):
        outputs, stats = resnet.inference()
    assert (len(outputs), len(resnet.dataset), len(stats["unreadable"])) == (3, 3, 3)
    assert "truncated" in stats["unreadable"][str(tmp_path / "281/cut.jpg")]
    assert resnet.score_output(outputs)["accuracy"] == 1
    resnet.setup_dataset(tmp_path)
    assert resnet.score_output(outputs)["accuracy"] == 1


def test_images_and_feeds_are_let_go_as_the_run_goes_on(resnet, tmp_path):
    for number in range(12):
        paint(tmp_path / f"{number}.png", COLOURS[7])
    held, alive = [], []

    class Watched(type(resnet)):
        def prepare_input_feed(self, data, session):
            feed = super().prepare_input_feed(data, session)
            held.extend(map(weakref.ref, (data.image, feed["data"])))
            alive.append(sum(each() is not None for each in held))
            return feed

    model = Watched(resnet, provider="cpu", threads=1)
    model.setup_dataset(tmp_path)
    gc.disable()
    try:
        model.inference()
    finally:
        gc.enable()
    assert len(alive) == 12 and max(alive) <= 5


def test_a_limit_or_a_slice_keeps_the_labels(resnet, tmp_path):
    for label, colour in COLOURS.items():
        for name in "abc":
            paint(tmp_path / str(label) / f"{name}.png", colour)
    images = resnet.setup_dataset(tmp_path, limit=3)
    assert [file.parent.name for file in images.files] == ["281", "7", "999"]
    for part in (images[1:], [images[-1], images[0]]):
        resnet.dataset = part
        scores = resnet.score_output(resnet.inference()[0])
        assert (scores["accuracy"], scores["samples"]) == (1, 2)


def test_a_folder_without_readable_images_says_so(resnet, tmp_path):
    with pytest.raises(OtxgraphError, match="no such folder"):
        resnet.setup_dataset(tmp_path / "typo")
    with pytest.raises(OtxgraphError, match="holds no images"):
        resnet.setup_dataset(tmp_path)
    (tmp_path / "a.jpg").write_text("<html>")
    resnet.setup_dataset(tmp_path)
    with pytest.raises(OtxgraphError, match=r"no samples\. 1 unreadable file .*a\.jpg"):
        resnet.inference()


def test_without_pillow_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(OtxgraphError, match="`vision` extra"):
        ImageFolder(tmp_path)
