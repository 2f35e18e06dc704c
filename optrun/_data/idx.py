"""MNIST and Fashion-MNIST, from IDX files."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data.dataset import Examples, Split
from optrun._data.files import downloaded

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Where each data set is published, and the published MD5 of each file in FILES.
DOWNLOADS = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion_mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
}


def mnist(path: str | None = None) -> Examples:
    """Pixels scaled to 0..1. Downloaded on first use, unless `path` is a folder with the four IDX files."""
    return _read_folder(Path(path)) if path else _read_published("mnist")


def fashion_mnist(path: str | None = None) -> Examples:
    """Pixels scaled to 0..1. Downloaded on first use, unless `path` is a folder with the four IDX files."""
    return _read_folder(Path(path)) if path else _read_published("fashion_mnist")


def _read_published(name: str) -> Examples:
    address, sums = DOWNLOADS[name]
    checksums = {f"{file}.gz": f"md5:{md5}" for file, md5 in zip(FILES, sums, strict=True)}
    advice = "Set data.path to a folder that holds the four IDX files."
    with downloaded(name, address, checksums, advice) as folder:
        return _read_folder(folder)


def _read_folder(folder: Path) -> Examples:
    if not folder.is_dir():
        raise InputError(f"data.path={folder}: there is no such folder.")
    images, labels, test_images, test_labels = (_read_file(folder, name) for name in FILES)
    is_matched = (len(images), len(test_images)) == (len(labels), len(test_labels))
    if not is_matched or images.shape[1:] != test_images.shape[1:]:
        raise InputError(f"data.path={folder}: the counts or sizes of its images and labels differ.")
    train = Split(images.reshape(len(images), -1) / np.float32(255), labels)
    test = Split(test_images.reshape(len(test_images), -1) / np.float32(255), test_labels)
    classes = int(max(labels.max(), test_labels.max())) + 1
    return Examples(train, test, [str(label) for label in range(classes)], images.shape[1:])


def _read_file(folder: Path, name: str) -> np.ndarray:
    dotted = name.replace("-idx", ".idx")  # some unpackers write train-images.idx3-ubyte
    paths = [folder / spelling for spelling in (name, f"{name}.gz", dotted, f"{dotted}.gz")]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        raise InputError(f"data.path={folder}: it has no {name} or {name}.gz.")
    dimensions = 3 if "images" in name else 1
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                raise InputError(f"{path}: it is not an IDX file of bytes in {dimensions} dimensions.")
            shape = np.frombuffer(header[4:], ">u4").tolist()
            size = math.prod(shape)
            # Deflate shrinks data at most 1032 times.
            could_fit = size <= path.stat().st_size * (1032 if path.suffix == ".gz" else 1)
            if could_fit:
                limits.check_memory(str(path), size * 8)
            content = file.read(size) if could_fit else b""
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: it cannot be read. {error}") from None
    if not size or len(content) < size:
        raise InputError(f"{path}: its header promises {size:,} values, which the file does not hold.")
    return np.frombuffer(content, np.uint8).reshape(shape)
