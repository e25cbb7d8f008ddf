"""Image files to arrays of one size, for training and for prediction alike."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from jaxhpo.data import array_files, limits
from jaxhpo.data.dataset import Dataset
from jaxhpo.data.features import ArrayFeatures
from jaxhpo.errors import InputError

SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pgm", ".ppm", ".pbm", ".pnm"),
}
# Pillow tells formats by content, and would hand PostScript named .png to Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


@dataclasses.dataclass(frozen=True)
class ImageFeatures(ArrayFeatures):
    """Pixels that may also be given as files, a folder of them, or Pillow images."""

    tag: ClassVar[str] = "images"

    def store(self, raw: Any) -> Any:
        images = _listed(raw)
        return super().store(raw) if images is None else read_all(images, self.leaves[0].shape)

    def names(self, raw: Any) -> list[str] | None:
        images = _listed(raw)
        return None if images is None else [_name(image) for image in images]


def accept_files(dataset: Dataset) -> Dataset:
    """Return `dataset` with an encoding that also stores image files, if its rows are images."""
    features = dataset.encoding.features
    if not isinstance(features, ArrayFeatures) or features.layout != 0:
        return dataset
    (leaf,) = features.leaves
    if leaf.dtype != "uint8" or len(leaf.shape) < 2 or leaf.shape[2:] not in ((), (1,), (3,)):
        return dataset
    encoding = dataclasses.replace(dataset.encoding, features=ImageFeatures(0, [leaf]))
    return dataclasses.replace(dataset, encoding=encoding)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's, and not the user's."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the image files at any depth under `folder`, and the other files, both sorted."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:  # a link may lead back up the tree
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        files += [Path(parent, name) for name in sorted(names) if not is_hidden(name)]
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    return images, [file for file in files if file.suffix.lower() not in SUFFIXES]


@contextmanager
def opened(source: Any, name: str) -> Iterator[Any]:
    """Yield a Pillow image for a path, stream or image. A failure to decode it names it."""
    from PIL import Image

    Image.init()
    formats = [known for known in FORMATS if known in Image.OPEN]
    try:
        with ExitStack() as stack:
            if _is_path(source):  # given a path, Pillow maps a rotated TIFF with its sides swapped
                source = stack.enter_context(Path(source).open("rb"))
            yield source if isinstance(source, Image.Image) else Image.open(source, formats=formats)
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{name} cannot be read as an image. Replace or remove it.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as an image ({error}).") from error


def read(source: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return an image as uint8 of `shape`: upright, white where transparent, and stretched."""
    from PIL import Image, ImageOps

    height, width = shape[:2]
    with opened(source, name) as image:
        if image is not source:
            # A large JPEG decodes many times faster at a reduced scale.
            image.draft(None, (4 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(image)
        if image.mode[0] in "IF":
            # Pillow's own conversion clips deep images at 255, which leaves them white.
            levels = np.asarray(image) / (1 if image.mode == "F" else 2**16 - 1)
            if not ((levels >= 0) & (levels <= 1)).all():
                raise ValueError("its pixels are neither 16-bit nor between 0 and 1")
            image = Image.fromarray(np.rint(255 * levels).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("RGB" if shape[2:] == (3,) else "L")
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def read_all(images: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Return paths or Pillow images as one array of rows of `shape`."""
    what = f"Reading {len(images):,} images of shape {shape}"
    limits.check_memory(what, len(images) * int(np.prod(shape)), "Choose a smaller size=. ")
    x = np.empty((len(images), *shape), np.uint8)

    def fill(row: int) -> None:
        x[row] = read(images[row], shape, _name(images[row]))

    # Pillow decodes without the interpreter's lock, but an open image is not for two threads.
    workers = min(8, os.cpu_count() or 1) if all(map(_is_path, images)) else 1
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(images), 1024):  # so that a bad file or Ctrl-C stops it soon
            list(pool.map(fill, range(start, min(start + 1024, len(images)))))
    return x


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _name(image: Any) -> str:
    return str(image) if _is_path(image) else getattr(image, "filename", "") or "image"


def _listed(raw: Any) -> list[Any] | None:
    """Return the paths and Pillow images that `raw` stands for, or None if it is pixels."""
    from PIL import Image

    if isinstance(raw, np.ndarray) and raw.dtype.kind not in "UO":
        return None
    if _is_path(raw) and Path(raw).suffix.lower() in array_files.SUFFIXES:
        return None
    items = [raw] if _is_path(raw) or not np.iterable(raw) else list(raw)
    if not items or not all(_is_path(item) or isinstance(item, Image.Image) for item in items):
        return None
    images = []
    for item in items:
        if not _is_path(item) or not Path(item).is_dir():
            images.append(item)
        elif inside := walk(Path(item))[0]:
            images += inside
        else:
            raise InputError(f"There are no image files in {item}.")
    return images
