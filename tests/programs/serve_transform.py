"""Puts a dataset's transform/ before a Keras 3 model that gives back its inputs, as docs/preprocessing.md does."""

import json
import sys

import keras
import pandas as pd
import tensorflow as tf
import tensorflow_transform as tft

folder, csv = sys.argv[1:]
saved = tft.TFTransformOutput(f"{folder}/transform")
frame = pd.read_csv(csv).fillna({"sex": "NA"})
spec = {name: kind for name, kind in saved.raw_feature_spec().items() if name != "species"}
raw = {name: tf.constant(frame[name].tolist(), kind.dtype) for name, kind in spec.items()}
rows = tf.data.Dataset.from_tensor_slices(raw).batch(100).map(saved.transform_features_layer())

inputs = {name: keras.Input((), name=name) for name in sorted(spec)}
model = keras.Model(inputs, keras.ops.stack(list(inputs.values()), axis=1))
print(
    json.dumps(
        {"keras": keras.__version__, "names": list(inputs), "rows": model.predict(rows, verbose=0).tolist()}
    )
)
