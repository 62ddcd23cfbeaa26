"""The data sets that have a name: bundled with scikit-learn, or downloaded once into its cache."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from peergrad.base.errors import InputError
from peergrad.base.files import replacing, writing
from peergrad.data.reading import files
from peergrad.data.reading.memory import read_memory
from peergrad.data.reading.rows import Rows

KDD_NEGATIVE = "normal."
TIMEOUT_S = 30
MAX_DOWNLOAD_BYTES = 64 * 2**20
PACKAGED = Path("/usr/share/datasets")  # as by Debian's dataset-fashion-mnist
IMAGE_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


class DownloadError(InputError):
    """A named set is not in the cache, and could not be fetched."""


class Download(NamedTuple):
    address: str
    checksums: str  # the MD5 that is published for each of IMAGE_FILES


IMAGE_SETS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873 d53e105ee54ea40749a09fcbcd1e9432 "
        "9fb629c4189551a2d022fa330f9573f3 ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d 25c81989df183df01b3e8a0aad5dffbe "
        "bef4ecab320f06d8554ea6380940ec79 bb300cfdad3c16e7a12a480ee83cd310",
    ),
}


def image_files(name: str) -> list[Path]:
    """The paths of IMAGE_FILES, fetched if need be."""
    if all((PACKAGED / name / file).is_file() for file in IMAGE_FILES):
        return [PACKAGED / name / file for file in IMAGE_FILES]
    from sklearn.datasets import get_data_home

    with writing(Path("scikit-learn's cache, which SCIKIT_LEARN_DATA names")):
        folder = Path(get_data_home(), name)
    address, checksums = IMAGE_SETS[name]
    for file, checksum in zip(IMAGE_FILES, checksums.split(), strict=True):
        if not (folder / file).is_file():
            _download(address + file, checksum, folder / file)
    return [folder / file for file in IMAGE_FILES]


def _download(address: str, checksum: str, path: Path) -> None:
    import hashlib
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(address, timeout=TIMEOUT_S) as reply:
            content = reply.read(MAX_DOWNLOAD_BYTES)
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != checksum:
            raise HTTPException("its checksum is not the published one")
    except (OSError, HTTPException) as error:
        raise DownloadError(
            f"Could not download {address}: {error}.\nGet {', '.join(IMAGE_FILES)} on a machine "
            f"with a connection, and put them in {path.parent}."
        ) from None
    with replacing(path) as file:
        file.write(content)


def read_named(name: str) -> Rows:
    from sklearn import datasets

    if name == "kdd99":
        return _kdd99()
    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    targets = bunch.target
    if "target_names" in bunch:
        targets = np.asarray(bunch.target_names)[targets]
    return read_memory(dict(zip(bunch.feature_names, bunch.data.T, strict=True)), targets, name)


def _kdd99() -> Rows:
    from http.client import HTTPException

    from sklearn import datasets

    try:
        bunch = datasets.fetch_kddcup99(percent10=True)
    except (*files.DAMAGE, HTTPException) as error:
        raise DownloadError(
            f"scikit-learn could not download kdd99: {error}.\n"
            "Get kddcup.data_10_percent.gz (KDD Cup 1999, in the UCI repository) on a machine with "
            f'a connection, and give it as --data FILE, with data.negative = "{KDD_NEGATIVE}".'
        ) from None
    columns = {
        str(name): values if isinstance(values[0], bytes | str) else values.astype(np.float64)
        for name, values in zip(bunch.feature_names, bunch.data.T, strict=True)
    }
    return read_memory(columns, bunch.target, "kdd99")
