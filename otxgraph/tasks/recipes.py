"""How an image becomes a model's input: the ONNX Model Zoo's model cards, as data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from otxgraph.common.errors import OtxgraphError

if TYPE_CHECKING:
    from PIL import Image

Size = tuple[int, int]
Triple = tuple[float, float, float]

_GREY = (128, 128, 128)
_PADDED_TO = 32
# A strip of a few pixels would otherwise be enlarged to gigabytes.
_MAX_ASPECT = 8
_DTYPES = {f"tensor({name})": name for name in ("float16", "double", "uint8")}


@dataclass(frozen=True)
class Recipe:
    """Pre-processing. Where the model fixes its input's size, that takes the place of ``size``.

    Attributes:
        fit: ``crop`` the centre after scaling the shorter side to ``size / crop``; ``stretch`` to
            a square; ``letterbox`` on grey; scale the ``shorter`` side to ``size`` and pad with
            zeros to multiples of 32; or leave the image's ``own`` size.
        mean: Subtracted from red, green and blue, which run from 0 to 255.
        std: What each is then divided by.
        resample: ``linear`` is bilinear without smoothing, as OpenCV's is.
        bgr: Whether blue is fed first.
    """

    fit: Literal["crop", "stretch", "letterbox", "shorter", "own"]
    size: int = 224
    mean: Triple = (0, 0, 0)
    std: Triple = (1, 1, 1)
    resample: Literal["bilinear", "bicubic", "linear"] = "bilinear"
    bgr: bool = False
    crop: float = 224 / 256

    def frame(self, port: Any) -> Size:
        """The width and height that an input is fed at, for the fits that have one."""
        sizes = port.shape[-3:-1] if channels_last(port) else port.shape[-2:]
        height, width = (n if isinstance(n, int) and n > 0 else self.size for n in sizes or (0, 0))
        return width, height

    def scale(self, size: Size, frame: Size) -> float:
        """By how much ``letterbox`` or ``shorter`` enlarges an image."""
        if self.fit == "letterbox":
            return min(frame[0] / size[0], frame[1] / size[1])
        return self.size / max(min(size), max(size) / _MAX_ASPECT)

    def tensor(self, image: "Image.Image", port: Any) -> NDArray[Any]:
        """An RGB image in the layout, rank and type that an input declares."""
        dtype = _DTYPES.get(port.type, "float32")
        if dtype == "uint8" and (any(self.mean) or set(self.std) != {1}):
            raise OtxgraphError(
                f"Input '{port.name}' takes uint8, which cannot hold normalized pixels. Set the "
                "model's recipe to one without a mean and std."
            )
        pixels = np.asarray(self._fit(image, self.frame(port))).transpose(2, 0, 1)
        planes = pixels.astype(np.float32, order="C")
        planes -= np.array(self.mean, np.float32)[:, None, None]
        planes /= np.array(self.std, np.float32)[:, None, None]
        if self.bgr:
            planes = planes[::-1]
        if self.fit == "shorter":
            planes = np.pad(planes, [(0, 0), *((0, -n % _PADDED_TO) for n in planes.shape[1:])])
        if channels_last(port):
            planes = planes.transpose(1, 2, 0)
        return np.ascontiguousarray(planes if len(port.shape) == 3 else planes[None], dtype)

    def _fit(self, image: "Image.Image", frame: Size) -> "Image.Image":
        from PIL import Image

        if self.fit == "own":
            return image
        if self.fit == "stretch":
            return self._resize(image, frame)
        if self.fit == "crop":
            image = _centre(image, *(min(n, _MAX_ASPECT * min(image.size)) for n in image.size))
            ratio = max(
                round(n / self.crop) / own for n, own in zip(frame, image.size, strict=True)
            )
            scaled = round(ratio * image.width), round(ratio * image.height)
            return _centre(self._resize(image, scaled), *frame)
        ratio = self.scale(image.size, frame)
        width, height = (max(int(ratio * n), 1) for n in image.size)
        image = self._resize(image, (width, height))
        if self.fit == "shorter":
            return image
        canvas = Image.new("RGB", frame, _GREY)
        canvas.paste(image, ((frame[0] - width) // 2, (frame[1] - height) // 2))
        return canvas

    def _resize(self, image: "Image.Image", size: Size) -> "Image.Image":
        from PIL import Image

        if self.resample != "linear":
            return image.resize(size, Image.Resampling[self.resample.upper()])
        whole = 0, 0, *image.size
        return image.transform(size, Image.Transform.EXTENT, whole, Image.Resampling.BILINEAR)


def channels_last(port: Any) -> bool:
    return len(port.shape) >= 3 and port.shape[-1] == 3 and port.shape[-3] != 3


def _centre(image: "Image.Image", width: int, height: int) -> "Image.Image":
    if image.size == (width, height):
        return image
    left, top = image.width // 2 - width // 2, image.height // 2 - height // 2
    return image.crop((left, top, left + width, top + height))


_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_TO_UNIT = (255, 255, 255)

IMAGENET = Recipe("crop", 224, _IMAGENET_MEAN, _IMAGENET_STD)
GOOGLENET = Recipe("stretch", 224, (123.68, 116.779, 103.939), resample="bicubic", bgr=True)
SSD = Recipe("stretch", 1200, _IMAGENET_MEAN, _IMAGENET_STD)
SSD_MOBILENET = Recipe("own")
FASTER_RCNN = Recipe("shorter", 800, (122.7717, 115.9465, 102.9801), bgr=True)
YOLO_V3 = Recipe("letterbox", 416, std=_TO_UNIT, resample="bicubic")
YOLO_V4 = Recipe("letterbox", 416, std=_TO_UNIT, resample="linear")
# The model cards of these two give no pre-processing. Darknet divides by 255, which the tiny one
# does in its own graph.
YOLO_V2 = Recipe("stretch", 416, std=_TO_UNIT)
TINY_YOLO_V2 = Recipe("stretch", 416)
