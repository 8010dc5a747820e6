"""A folder of images as a dataset, read one at a time, and the base of the models that take it."""

import copy
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.report.text import printable
from otxgraph.tasks.model import Model
from otxgraph.tasks.recipes import Size
from otxgraph.tasks.samples import require_dataset

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .avif .heic .ppm .pgm .pbm".split()
)
# Pillow goes by content, and would hand a misnamed PostScript file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "PPM")


@contextmanager
def vision_extra() -> Iterator[None]:
    """Turn a failed import of a package of the ``vision`` extra into an error that names it."""
    try:
        yield
    except ImportError as error:
        raise OtxgraphError(
            f"{error.name} cannot be imported ({error}). Install otxgraph's `vision` extra."
        ) from error


@dataclass(frozen=True)
class Picture:
    """One sample: a file, and its pixels as an upright RGB image."""

    path: Path
    image: "Image.Image"


class ImageFolder:
    """The images in a folder and below it, in order of their paths, read as they are asked for.

    A file that cannot be read is no sample. From then on it is in ``unreadable``, and not in
    ``files`` or the length. An index gives one sample, and a slice a smaller ImageFolder.

    Args:
        limit: Use only this many, spread evenly.

    Attributes:
        unreadable: Why each file that was left out could not be read.
    """

    def __init__(self, directory: StrPath, limit: int | None = None) -> None:
        with vision_extra():
            import PIL.Image  # noqa: F401  Without it, every file would count as unreadable.
        self.directory = Path(directory).expanduser().absolute()
        self.unreadable: dict[Path, str] = {}
        if limit is not None and limit < 1:
            raise OtxgraphError(f"--limit {limit}: must be 1 or more.")
        if not self.directory.is_dir():
            problem = "is not a folder" if self.directory.exists() else "no such folder"
            raise OtxgraphError(f"{directory}: {problem}. Name the folder that holds the images.")
        self.found = sorted(self._walk(), key=lambda file: file.parts)
        if not self.found:
            raise OtxgraphError(
                f"{directory}: holds no images. Name a folder with .jpg, .png or other image files."
            )
        total = len(self.found)
        kept = min(limit or total, total)
        self._chosen = [self.found[index * total // kept] for index in range(kept)]
        self._sizes: dict[Path, Size] = {}

    @property
    def files(self) -> list[Path]:
        """The file of each sample. Any that has not been read yet is read now, to be sure."""
        return list(self.sizes)

    @property
    def sizes(self) -> dict[Path, Size]:
        """The upright width and height of each sample, in order."""
        for file in self._chosen:
            if file not in self._sizes:
                self._read(file)
        return {file: self._sizes[file] for file in self._remaining()}

    def __len__(self) -> int:
        return len(self._remaining())

    def __iter__(self) -> Iterator[Picture]:
        return filter(None, map(self._read, self._chosen))

    @overload
    def __getitem__(self, index: int) -> Picture: ...
    @overload
    def __getitem__(self, index: slice) -> "ImageFolder": ...
    def __getitem__(self, index: int | slice) -> "Picture | ImageFolder":
        if isinstance(index, slice):
            part = copy.copy(self)
            part._chosen, part.unreadable = self._remaining()[index], {}
            return part
        return self._read(self._remaining()[index]) or self[index]

    def _remaining(self) -> list[Path]:
        return [file for file in self._chosen if file not in self.unreadable]

    def _read(self, file: Path) -> Picture | None:
        if file in self.unreadable:
            return None
        try:
            image = read_image(file)
        except Exception as error:  # Each of Pillow's decoders has errors of its own.
            self.unreadable[file] = _reason(error)
            return None
        self._sizes[file] = image.size
        return Picture(file, image)

    def _walk(self) -> Iterator[Path]:
        def refused(error: OSError) -> None:
            self.unreadable[Path(error.filename)] = _reason(error)

        for root, folders, names in os.walk(self.directory, onerror=refused, followlinks=True):
            here = Path(root)
            above = {folder.resolve() for folder in (here, *here.parents)}
            # A link to a folder above would never end.
            folders[:] = [f for f in folders if visible(f) and (here / f).resolve() not in above]
            for name in filter(visible, names):
                if os.path.splitext(name)[1].lower() in SUFFIXES:
                    yield here / name


def visible(name: str) -> bool:
    """Leaves out what macOS, notebooks and version control leave behind."""
    return not name.startswith(".") and name != "__MACOSX"


def read_image(file: Path) -> "Image.Image":
    """Decode a file of any mode to RGB, turned as its EXIF data says. Alpha is dropped."""
    from PIL import Image, ImageOps

    Image.init()
    if not file.is_file():
        raise OSError("not a file, or a broken link")
    with (
        warnings.catch_warnings(action="ignore"),  # About metadata, which does not matter here.
        Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN]) as opened,
    ):
        opened.load()
        image: Image.Image = opened
        with suppress(Exception):  # Broken EXIF data does not spoil the pixels.
            ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        # Sixteen bits, which convert() would clip to white.
        image = Image.fromarray((np.clip(np.asarray(image), 0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _reason(error: Exception) -> str:
    if type(error).__name__ == "UnidentifiedImageError":
        return "not an image that Pillow reads"
    return str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__


class VisionModel(Model):
    """A model whose samples are the pictures of an :class:`ImageFolder`."""

    def _sizes(self, outputs: list[Any]) -> list[tuple[Path, Size]]:
        """The file and size of the image that each result is for."""
        samples = require_dataset(self)
        if isinstance(samples, ImageFolder):
            sizes = list(samples.sizes.items())
        else:
            sizes = [(each.path, each.image.size) for each in map(self._picture, samples)]
        if len(sizes) != len(outputs):
            raise OtxgraphError(
                f"There are {len(outputs):,} results for {len(sizes):,} readable images. Give the "
                "outputs that inference returned for this dataset."
            )
        return sizes

    def _picture(self, data: Any) -> Picture:
        if not isinstance(data, Picture):
            raise OtxgraphError(
                f"{type(self).__name__} takes the samples of an ImageFolder, not a "
                f"{type(data).__name__}. Call setup_dataset(directory)."
            )
        return data

    def _misfit(self, expected: str) -> OtxgraphError:
        return OtxgraphError(
            f"{os.fspath(self)}: is not a model that {type(self).__name__} knows, which has "
            f"{expected}. Choose another task, or subclass otxgraph.Model."
        )

    @staticmethod
    def _warn(*notes: str) -> None:
        for note in notes:
            warnings.warn(printable(note), stacklevel=3)


def check_same_length(outputs_a: list[Any], outputs_b: list[Any]) -> None:
    if len(outputs_a) != len(outputs_b) or not outputs_a:
        raise OtxgraphError(
            f"Runs of {len(outputs_a):,} and {len(outputs_b):,} samples cannot be compared. Give "
            "the outputs of two runs over one dataset."
        )
