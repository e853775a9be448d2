"""Photos to shuffled shards, as users do it today: photos_peer.py script|litdata|tfds|beam SOURCE OUTPUT SHARDS"""

import io
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from photo_input import contents, label, paths
from PIL import Image

os.environ.update(NO_GCE_CHECK="true", LITDATA_DISABLE_VERSION_CHECK="1")


def example(name: str, data: bytes) -> bytes:
    import tensorflow as tf

    width, height = Image.open(io.BytesIO(data)).size
    numbers = {"image/height": height, "image/width": width, "image/class/label": label(name)}
    texts = {"image/encoded": data, "image/filename": name.encode()}
    feature = {key: tf.train.Feature(int64_list=tf.train.Int64List(value=[n])) for key, n in numbers.items()}
    feature |= {key: tf.train.Feature(bytes_list=tf.train.BytesList(value=[b])) for key, b in texts.items()}
    return tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()


def shuffled(source: str) -> list[str]:
    """An archive is read in its own order, which spares the peer its slow random access."""
    names = paths(source)
    random.Random(0).shuffle(names)
    return names


def script(source: str, output: str, shards: int) -> None:
    import tensorflow as tf

    os.makedirs(output)
    writers = [tf.io.TFRecordWriter(f"{output}/train-{n:05d}.tfrecord") for n in range(shards)]
    for number, (name, data) in enumerate(contents(source, shuffled(source))):
        writers[number % shards].write(example(name, data))
    for writer in writers:
        writer.close()


def _litdata_items(item: str | tuple[str, int, int]) -> Iterator[dict[str, Any]]:
    found = [(item, Path(item).read_bytes())] if isinstance(item, str) else _share(*item)
    for name, data in found:
        width, height = Image.open(io.BytesIO(data)).size
        yield {"image": data, "name": name, "label": label(name), "height": height, "width": width}


def _share(source: str, share: int, shares: int) -> Iterator[tuple[str, bytes]]:
    return (pair for number, pair in enumerate(contents(source)) if number % shares == share)


def litdata(source: str, output: str, shards: int) -> None:
    from litdata import optimize

    cores = os.cpu_count() or 1
    items = [*shuffled(source)] or list[Any]((source, share, cores) for share in range(cores))
    optimize(_litdata_items, items, output_dir=output, chunk_bytes="128MB", num_workers=cores)


def tfds(source: str, output: str, shards: int) -> None:
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    features = {"image": tfds.features.Image(), "name": tfds.features.Text(), "label": np.int64}

    class Photos(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, dl_manager: Any) -> Any:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Iterator[Any]:
            for name, data in contents(source):
                yield name, {"image": io.BytesIO(data), "name": name, "label": label(name)}

    config = tfds.download.DownloadConfig(num_shards=shards, try_download_gcs=False)
    Photos(data_dir=output).download_and_prepare(download_config=config)


def beam(source: str, output: str, shards: int) -> None:
    import apache_beam as beam

    cores = os.cpu_count() or 1
    # The modes with processes listen on every interface, which a benchmark must not do.
    with beam.Pipeline("FnApiRunner", argv=[f"--direct_num_workers={cores}"]) as pipeline:
        if os.path.isdir(source):
            found = (
                pipeline | beam.Create(paths(source)) | beam.Map(lambda path: (path, Path(path).read_bytes()))
            )
        else:
            found = pipeline | beam.Create([source]) | beam.FlatMap(lambda path: contents(path))
        records = found | beam.Map(lambda pair: example(*pair)) | beam.Reshuffle()
        records | beam.io.WriteToTFRecord(f"{output}/train", num_shards=shards)


if __name__ == "__main__":
    peers = {"script": script, "litdata": litdata, "tfds": tfds, "beam": beam}
    peers[sys.argv[1]](sys.argv[2], sys.argv[3], int(sys.argv[4]))
