import numpy as np
import tensorflow as tf

from specguard.sources import tfrecord


def test_an_example_is_read_as_tensorflow_wrote_it(tmp_path):
    example = tf.train.Example()
    example.features.feature["floats"].float_list.value.extend([0.5, -np.inf])
    example.features.feature["ints"].int64_list.value.extend([-(2**63), 3])
    example.features.feature["texts"].bytes_list.value.extend([b"", b"\xff"])
    example.features.feature["empty"].float_list.SetInParent()
    with tf.io.TFRecordWriter(str(tmp_path / "shard")) as writer:
        writer.write(example.SerializeToString())
    with (tmp_path / "shard").open("rb") as file:
        (features,) = map(tfrecord.features, tfrecord.records(file))
    numbers = [tfrecord.numbers(features[key]).tolist() for key in ("floats", "ints", "empty")]
    assert numbers == [[0.5, -np.inf], [-(2**63), 3], []]
    assert list(features["texts"].texts.value) == [b"", b"\xff"]
