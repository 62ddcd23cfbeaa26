"""The sets of images that have a name: fetched once, or found where Debian puts them."""

import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from peergrad.api import InputError, run
from peergrad.data.reading import named

QUICK = {"engine": "batch", "quiet": True, "baselines": False, "graph": {"nodes": 2}}


def idx(array):
    head = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return gzip.compress(head + array.astype(np.uint8).tobytes())


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The folder that stands for mnist's site. In an image of class c, row c is the brightest."""
    (folder := tmp_path / "site").mkdir()
    rng, contents = np.random.default_rng(0), []
    for count in (300, 90):
        labels = np.arange(count) % 3
        images = rng.integers(0, 200, (count, 4, 4)) + 50 * (labels[:, None] == range(4))[..., None]
        contents += [idx(images), idx(labels)]
    for name, content in zip(named.IMAGE_FILES, contents, strict=True):
        (folder / name).write_bytes(content)
    checksums = " ".join(hashlib.md5(content).hexdigest() for content in contents)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(named.IMAGE_SETS, "mnist", named.Download(address, checksums))
        monkeypatch.setattr(named, "PACKAGED", tmp_path / "no-packages")
        monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        yield folder
        server.shutdown()


def learn():
    return run(data={"source": "mnist", "batch_size": 16}, model="mlp", rounds=100, **QUICK)


def test_a_set_is_fetched_once_and_predict_gives_the_summarys_score(site, peergrad):
    result = learn()
    site.rename("gone")
    score = result.summary["test"]["nodes"][0]
    assert 0.5 < score < 1
    images, labels = (f"gone/{name}" for name in named.IMAGE_FILES[2:])
    for given in (["mnist"], [images, "--labels", labels]):
        printed = peergrad("predict", str(result.folder), *given, "--out=labels.csv")
        assert f"accuracy {score:.6f} on 90 labelled rows" in printed
    assert result.score("mnist") == result.score(images, labels) == score


@pytest.mark.parametrize(
    ("damage", "message"),
    [(Path.unlink, "404"), (lambda path: path.write_bytes(b"<html>"), "checksum")],
)
def test_a_bad_download_is_named_and_not_kept(site, damage, message):
    damage(site / named.IMAGE_FILES[1])
    with pytest.raises(InputError, match=f"(?s){message}.*put them in .*cache"):
        learn()
    assert [path.name for path in Path("cache/mnist").iterdir()] == [named.IMAGE_FILES[0]]


@pytest.mark.skipif(
    not (named.PACKAGED / "fashion-mnist").is_dir(), reason="needs Debian's dataset-fashion-mnist"
)
def test_a_network_learns_fashion_mnist():
    data = {"source": "fashion-mnist", "pool": 2, "batch_size": 32}
    summary = run(data=data, model="mlp", rounds=300, **QUICK).summary
    assert summary["data"] == {"rows": 60_000, "features": 196}
    assert summary["test"]["accuracy"] > 0.78
