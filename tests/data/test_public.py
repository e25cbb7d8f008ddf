import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image

from jaxhpo.data import load, names
from jaxhpo.data.public import activities, classics
from jaxhpo.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(12, 28, 28, 1), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 2


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Point every download at an empty loopback server, and return the folder that it serves."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    served = tmp_path / "served"
    served.mkdir()
    httpd = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=served))
    address = f"http://127.0.0.1:{httpd.server_port}/"
    monkeypatch.setattr(classics, "IDX_ADDRESSES", dict.fromkeys(classics.IDX_ADDRESSES, address))
    for module, name in ((classics, "REUTERS"), (classics, "CIFAR10"), (activities, "HAPT")):
        file = getattr(module, name)
        monkeypatch.setattr(module, name, dataclasses.replace(file, source=address + file.name))
    monkeypatch.setenv("JAXHPO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("JAXHPO_DATA", raising=False)
    threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
    yield served
    httpd.shutdown()
    httpd.server_close()


@pytest.fixture
def small_mnist(server, monkeypatch):
    checksums = {}
    for name in classics.IDX_FILES["mnist"]:
        content = bytes(16) + PIXELS.tobytes() if "images" in name else bytes(8) + LABELS.tobytes()
        (server / name).write_bytes(gzip.compress(content))
        checksums[name] = (sha256((server / name).read_bytes()), sha256(content))
    monkeypatch.setitem(classics.IDX_FILES, "mnist", checksums)
    return server


def write_tar(path, files):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def sizes(dataset):
    ((train, validation),), _, test = dataset.split()
    return len(train), len(validation), len(test)


def test_digits():
    dataset = load("digits")
    assert (dataset.spec.input_shape, dataset.spec.outputs) == ((64,), 10)
    assert sizes(dataset) == (1079, 359, 359)
    assert dataset.take(range(1797))[0].max() == 1
    with pytest.raises(InputError, match="Did you mean 'fashion_mnist'"):
        load("fashion-mnist")


def test_a_download_is_cached_and_a_damaged_cache_is_mended(small_mnist, tmp_path):
    dataset = load("mnist")
    np.testing.assert_equal(dataset.take(dataset.split().test), (PIXELS, LABELS))
    (tmp_path / "cache/mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"cut off")
    assert load("mnist").digest() == dataset.digest()
    for file in small_mnist.iterdir():
        file.unlink()
    assert load("mnist").digest() == dataset.digest()


def test_a_wrong_download_is_not_kept(small_mnist, tmp_path):
    (small_mnist / "train-images-idx3-ubyte.gz").write_bytes(b"<html>Sign in</html>")
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte\.gz .*wrong checksum"):
        load("mnist")
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_a_users_copy_is_judged_by_its_content(small_mnist, tmp_path, monkeypatch):
    folder = small_mnist.rename(tmp_path / "mnist")
    monkeypatch.setenv("JAXHPO_DATA", str(tmp_path))
    path = folder / "t10k-images-idx3-ubyte.gz"
    content = gzip.decompress(path.read_bytes())
    path.write_bytes(gzip.compress(content, 1, mtime=5))
    assert len(load("mnist")) == 24
    for wrong in (path.read_bytes()[:-20], gzip.compress(content[::-1]), content):
        path.write_bytes(wrong)
        with pytest.raises(InputError, match=r"t10k-images-idx3-ubyte\.gz is truncated.*http://"):
            load("mnist")


@pytest.mark.parametrize("name", [name for name in names() if name != "digits"])
def test_a_missing_file_says_what_to_put_where(name, tmp_path):
    with pytest.raises(InputError, match=r"missing.*http.*put") as error:
        load(name, tmp_path / "mine")
    assert str(tmp_path / "mine") in str(error.value)


def test_reuters_is_not_unpickled_before_its_checksum_matches(tmp_path):
    class Trace:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.savez(tmp_path / "reuters.npz", x=np.array([Trace()]), y=np.array([Trace()]))
    with pytest.raises(InputError, match=r"reuters\.npz .*checksum"):
        load("reuters", tmp_path)
    assert not (tmp_path / "unpickled").exists()


def test_cifar_records_and_a_subset_under_the_official_name(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    batch = b"".join(
        bytes([label]) + b"".join(image[..., plane].tobytes() for plane in range(3))
        for label, image in zip((3, 9), images, strict=True)
    )
    stems = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    path = tmp_path / "cifar10" / "cifar-10-binary-subset.tar.gz"
    write_tar(path, {f"cifar-10-batches-bin/{stem}.bin": batch for stem in stems})
    dataset = load("cifar10_subset", tmp_path)
    x, y = dataset.take(dataset.split().test)
    np.testing.assert_array_equal(x, images)
    assert [dataset.encoding.classes[index] for index in y] == ["cat", "truck"]

    content = path.read_bytes()
    path.with_name("cifar-10-binary.tar.gz").write_bytes(content)
    with pytest.raises(InputError, match=r"cifar-10-binary\.tar\.gz .*wrong file"):
        load("cifar10", tmp_path)
    official = dataclasses.replace(classics.CIFAR10, sha256=sha256(content))
    monkeypatch.setattr(classics, "CIFAR10", official)
    assert load("cifar10", tmp_path).digest() == dataset.digest()
    path.write_bytes(content[:-4])
    with pytest.raises(InputError, match=r"subset\.tar\.gz is truncated"):
        load("cifar10_subset", tmp_path)


def test_an_incomplete_lossy_cifar_is_refused(tmp_path):
    Image.new("RGB", (32, 32)).save(jpeg := io.BytesIO(), "JPEG")
    write_tar(tmp_path / classics.CIFAR10_JPEG.name, {"c/test/cat/0.jpg": jpeg.getvalue()})
    with pytest.raises(InputError, match="1 images, not 60,000"):
        load("cifar10_jpeg", tmp_path)


def test_savee_is_split_by_clip_or_actor(tmp_path):
    av = pytest.importorskip("av")
    clips = [(actor, clip) for actor in ("DC", "JE", "JK", "KL") for clip in ("a1", "sa2", "su10")]
    for number, (actor, clip) in enumerate(clips):
        name = f"KL_{clip}.avi" if actor == "KL" else f"AudioVisualClip/{actor}/{clip}.avi"
        path = tmp_path / "savee" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(path), "w") as video:
            stream = video.add_stream("rawvideo", 25, width=80, height=60, pix_fmt="bgr24")
            for step in range(8):
                pixels = np.full((60, 80, 3), 20 * number + step, np.uint8)
                pixels[:, :10] = 255  # outside the central square
                video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
            video.mux(stream.encode())
    for name, shades_per_group in (("savee", 20), ("savee_by_actor", 60)):
        dataset = load(name, tmp_path)
        x, y = dataset.take(range(48))
        assert dataset.name == f"{name} (12 of 480 clips)"
        assert x[:4, 0, 0, 0].tolist() == [1, 3, 5, 7]
        assert dataset.encoding.classes == ("anger", "sadness", "surprise")
        np.testing.assert_array_equal(y, x[:, 0, 0, 0] // 20 % 3)
        ((train, validation),), _, test = dataset.split()
        parts = [set(x[rows, 0, 0, 0] // shades_per_group) for rows in (train, validation, test)]
        assert sum(map(len, parts)) == len(set.union(*parts))
    path.write_bytes(path.read_bytes()[:60_000])
    with pytest.raises(InputError, match=r"KL_su10\.avi is truncated"):
        load("savee", tmp_path)


@pytest.mark.parametrize(
    ("name", "folder", "shape", "classes", "split", "commonest"),
    [
        ("mnist", "mnist", (28, 28, 1), 10, (50_000, 10_000, 10_000), 0.1135),
        ("fashion_mnist", "fashion_mnist", (28, 28, 1), 10, (50_000, 10_000, 10_000), 0.1),
        ("cifar10_subset", "cifar10", (32, 32, 3), 10, (4500, 500, 1000), 0.117),
        ("cmu_faces", "cmu_faces", (60, 64, 1), 4, (374, 127, 123), 0.26),
        ("adlnormal", "casas_adlnormal", (10, 25), 5, (3000, 2000, 1425), 0.349),
        ("kasteren", "kasteren_house_a", (10, 14), 8, (10_000, 10_000, 10_000), 0.471),
        ("hapt", "uci_hapt", (10, 6), 4, (4000, 4000, 4000), 0.25),
    ],
)
def test_real_data(real_data, name, folder, shape, classes, split, commonest):
    dataset = load(name, real_data(folder).parent)
    assert (dataset.spec.input_shape, dataset.spec.outputs) == (shape, classes)
    assert sizes(dataset) == split
    share = np.bincount(dataset.labels(dataset.split().test)).max() / split[2]
    assert share == pytest.approx(commonest, abs=5e-4)


def test_real_adlnormal_matches_the_files_of_each_task(real_data):
    folder = real_data("casas_adlnormal")
    dataset = load("adlnormal", folder.parent)
    counts = [0] * 5
    with zipfile.ZipFile(folder / "adlnormal.zip") as zipped:
        for name in zipped.namelist():
            if name[-3:-1] == ".t":
                counts[int(name[-1]) - 1] += len(zipped.read(name).strip().splitlines())
    assert np.bincount(dataset.labels(range(6425))).tolist() == counts
    events_in_window = dataset.take([0, 2999, 3000, 3001, 5000])[0].sum(axis=(1, 2))
    assert events_in_window.tolist() == [1, 10, 1, 2, 1]


def test_real_reuters_follows_the_keras_recipe(real_data):
    folder = real_data("reuters")
    dataset = load("reuters", folder.parent)  # which checks the file before it is unpickled below
    assert sizes(dataset) == (7186, 1796, 2246)
    with np.load(folder / "reuters.npz", allow_pickle=True) as stored:
        newswires, topics = stored["x"], stored["y"]
    order = np.arange(len(topics))
    np.random.RandomState(113).shuffle(order)
    for row in (0, 8982, 11_227):
        words = {1, *(rank + 3 if rank + 3 < 10_000 else 2 for rank in newswires[order[row]])}
        x, y = dataset.take([row])
        assert (set(np.flatnonzero(x)), y[0]) == (words, topics[order[row]])
