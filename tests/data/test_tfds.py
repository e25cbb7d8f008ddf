import io
import socket

import numpy as np
import pytest
from PIL import Image

from jaxhpo.data import from_path, from_tfds
from jaxhpo.errors import InputError


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Prepare a small data set with the real library, and return its builder."""
    tfds = pytest.importorskip("tensorflow_datasets")

    class Shades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(None, None, 3)),
                "pair": tfds.features.Tensor(shape=(2,), dtype=np.float32),
                "shade": np.float32,
                "caption": tfds.features.Text(),
                "label": tfds.features.ClassLabel(names=["light", "dark"]),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("image", "label"),
            )

        def _split_generators(self, dl_manager):
            return {
                "train": self._generate_examples(range(0, 200, 10)),
                "validation": self._generate_examples([5, 105, 155]),
                "test": self._generate_examples([1, 2], labelled=False),
            }

        def _generate_examples(self, shades, labelled=True):
            for shade in shades:
                # As a file's bytes, since TFDS needs TensorFlow to encode an array.
                image = Image.new("RGB", (4 + 4 * (shade == 0), 6), (shade,) * 3)
                image.save(png := io.BytesIO(), "PNG")
                example = {
                    "image": png.getvalue(),
                    "pair": np.float32([shade, -shade]),
                    "shade": shade + 0.5,
                    "caption": "grey",
                    "label": int(shade < 100) if labelled else -1,
                }
                yield shade, example

    def refuse(*args):
        raise AssertionError("TFDS tried to use the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(socket.socket, "connect", refuse)
        builder = Shades(data_dir=tmp_path_factory.mktemp("tfds"), file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
        yield builder


def test_images_labels_and_splits(prepared):
    dataset = from_tfds("shades", data_dir=prepared.data_dir_root)
    x, y = dataset.take(range(len(dataset)))
    shades = x[:, 0, 0, 0]
    assert x.shape == (23, 6, 4, 3)
    assert dataset.encoding.classes == ("light", "dark")
    np.testing.assert_array_equal(y, shades < 100)
    ((_, validation),), _, test = dataset.split()
    assert sorted(shades[validation]) == [5, 105, 155]
    assert len(test) == 4  # drawn from train, since the test split's labels are withheld
    assert "2 unlabelled rows" in repr(dataset)
    assert from_path(prepared.data_dir).digest() == dataset.digest()


def test_chosen_features_and_regression(prepared):
    dataset = from_tfds(prepared.data_dir, inputs=["pair", "image"], target="shade", size=2)
    x, y = dataset.take(dataset.split().test)
    assert dataset.spec.input_shape == {"image": (2, 2, 3), "pair": (2,)}
    assert sorted(y.ravel()) == [1.5, 2.5]
    np.testing.assert_array_equal(x["pair"][:, :1] + 0.5, y)


def test_mistakes_are_named(prepared, tmp_path):
    with pytest.raises(InputError, match="tfds build shades --file_format=array_record"):
        from_tfds("shades", data_dir=tmp_path)
    with pytest.raises(InputError, match="Did you mean 'label'"):
        from_tfds(prepared.data_dir, target="labels")
    with pytest.raises(InputError, match="'caption' is not an image or numbers"):
        from_tfds(prepared.data_dir, inputs="caption")
