"""Image folders, .npz files and the choice of a reader."""

import json

import numpy as np
import pytest
from PIL import Image

from jaxhpo.data import Encoding, from_images, from_npz, from_path, limits
from jaxhpo.errors import InputError


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.fixture
def photos(tmp_path):
    for label, colour in (("cat", "red"), ("dog", "blue")):
        for number in range(5):
            save(Image.new("RGB", (8, 4), colour), tmp_path / "photos" / label / f"{number}.png")
    return tmp_path / "photos"


def test_mixed_sizes_and_modes_and_stray_files(photos):
    images = {
        "a.JPG": (Image.new("L", (300, 200), 100), [100] * 3),
        "b.png": (Image.new("RGBA", (5, 5), (0, 0, 0, 0)), [255] * 3),
        "c.gif": (Image.new("RGB", (3, 9), (0, 255, 0)).convert("P"), [0, 255, 0]),
        "d.png": (Image.new("I;16", (8, 4), 257 * 60), [60] * 3),
        "e.tif": (Image.new("CMYK", (8, 4), (255, 0, 0, 0)), [0, 255, 255]),
        "more/f.bmp": (Image.new("1", (8, 4), 1), [255] * 3),
    }
    for name, (image, _) in images.items():
        save(image, photos / "odd" / name)
    for stray in ("notes.txt", "cat/.DS_Store", "cat/._0.png", "dog/labels.csv"):
        (photos / stray).write_text("no image")
    save(Image.new("L", (2, 2)), photos / ".ipynb_checkpoints" / "0.png")
    (photos / "cat" / "loop").symlink_to(photos)

    dataset = from_path(photos)
    x, y = dataset.take(range(len(dataset)))
    assert dataset.encoding.classes == ("cat", "dog", "odd")
    assert (x.shape, x.dtype) == ((16, 4, 8, 3), np.uint8)
    assert x[y == 2, 2, 2].tolist() == [colour for _, colour in images.values()]
    assert "Skipped 2 files" in repr(dataset)
    assert dataset.encoding.inputs({}, x).max() == 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_photos_are_turned_upright(tmp_path, suffix):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    for number in range(6):
        path = tmp_path / str(number % 2) / f"{number}.{suffix}"
        save(Image.fromarray(np.rot90(upright)), path, exif=exif)
    x, _ = from_images(tmp_path).take([0])
    np.testing.assert_allclose(x[0, ..., 0], upright, atol=8)


def test_split_folders_are_the_splits(tmp_path):
    for shade, split in enumerate(("train", "val", "Test")):
        for label in "ab":
            save(Image.new("L", (200, 100), shade), tmp_path / split / label / "0.png")
    dataset = from_images(tmp_path)
    ((train, validation),), _, test = dataset.split()
    shades = [set(dataset.take(rows)[0].ravel()) for rows in (train, validation, test)]
    assert shades == [{0}, {1}, {2}]
    assert dataset.spec.input_shape == (32, 64, 1)
    assert from_images(tmp_path, size=(5, 7)).spec.input_shape == (5, 7, 1)


def test_images_to_predict_on(photos):
    dataset = from_images(photos)
    encoding = Encoding.from_json(json.loads(json.dumps(dataset.encoding.to_json())))
    x, _ = dataset.take(range(10))
    files = sorted(photos.rglob("*.png"))
    for raw in (photos, str(photos), files, np.array(list(map(str, files))), x, list(x)):
        np.testing.assert_array_equal(encoding.store(raw), x)
    for raw in (files[0], Image.new("RGB", (50, 50), "red")):
        np.testing.assert_array_equal(encoding.store(raw), x[:1])
    assert encoding.row_names(photos) == list(map(str, files))
    assert encoding.row_names(x) is None


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("seg_train", "Test set")])
def test_other_folders_beside_the_splits_are_no_classes(tmp_path, train, test):
    folders = [f"{top}/{label}" for top in (train, test) for label in ("cat", "dog")]
    for folder in *folders, "unlabelled", "extra/cat":
        for number in range(5):
            save(Image.new("L", (4, 4)), tmp_path / folder / f"{number}.png")
    dataset = from_images(tmp_path)
    assert tuple(dataset.encoding.classes) == ("cat", "dog")
    assert (len(dataset), len(dataset.split().test)) == (20, 10)
    assert "Skipped 10 files" in dataset.notes[-1]


def test_a_folder_called_train_is_a_class_unless_it_may_be_a_split(photos):
    (photos / "cat").rename(photos / "train")
    assert tuple(from_images(photos).encoding.classes) == ("dog", "train")
    for label in "ab":
        save(Image.new("L", (4, 4)), photos / "train" / label / "0.png")
    with pytest.raises(InputError, match="a training split or a class"):
        from_images(photos)


def test_bad_folders_are_refused(photos, monkeypatch):
    with pytest.raises(InputError, match="at least two classes"):
        from_images(photos / "cat")
    with pytest.raises(InputError, match="smaller size"):
        from_images(photos, size=10**6)
    assert from_path(photos, size=3).spec.input_shape == (3, 3, 3)
    with pytest.raises(InputError, match="Did you mean 'size'"):
        from_path(photos, sise=3)
    with pytest.raises(InputError, match="no target"):
        from_path(photos, "label")
    broken = photos / "dog" / "3.png"
    broken.write_bytes(broken.read_bytes()[:45])
    with pytest.raises(InputError, match=r"3\.png cannot be read"):
        from_images(photos)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(InputError, match=r"0\.png cannot be read"):
        from_images(photos)


X, Y = np.arange(40.0).reshape(20, 2), np.arange(20) % 2


@pytest.mark.parametrize(
    ("arrays", "target"),
    [({"X": X, "y": Y}, None), ({"arr_0": X, "arr_1": Y}, None), ({"s": X, "Sick": Y}, "sick")],
)
def test_npz_names(tmp_path, arrays, target):
    np.savez(tmp_path / "data.npz", **arrays)
    dataset = from_path(tmp_path / "data.npz", target)
    np.testing.assert_equal(dataset.take(range(20)), (X, Y))
    inputs = dataset.encoding.inputs(dataset.statistics(range(20)), X)
    np.testing.assert_allclose(inputs, (X - X.mean(0)) / X.std(0), atol=1e-6)


def test_npz_splits_and_predictions(tmp_path):
    np.savez(tmp_path / "data.npz", x_train=X, y_train=Y, test_x=-X[:4], test_y=Y[:4])
    np.savez(tmp_path / "new.npz", x=X[:3], y=Y[:3])
    dataset = from_npz(tmp_path / "data.npz")
    np.testing.assert_equal(dataset.take(dataset.split().test)[0], -X[:4])
    np.testing.assert_equal(dataset.encoding.store(tmp_path / "new.npz"), X[:3])


def test_bad_files_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "data.npz"
    with pytest.raises(InputError, match="no file or folder"):
        from_path(path)
    np.savez(path, x=np.array([{}]), y=Y)
    with pytest.raises(InputError, match="could run code"):
        from_path(path)
    np.savez(path, a=X, b=Y)
    with pytest.raises(InputError, match=r"has the arrays \['a', 'b'\]"):
        from_path(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"data\.npz cannot be read"):
        from_path(path)
    np.savez_compressed(path, x=np.zeros(10_000), y=Y)
    monkeypatch.setattr(limits, "MEMORY_BYTES", 10_000)
    with pytest.raises(InputError, match="the limit"):
        from_path(path)
    with pytest.raises(InputError, match="no kind of data"):
        from_path(path.rename(tmp_path / "data.pkl"))
