"""Splits two NumPy arrays into train and validation, and trains on one while watching the other.

python examples/train_on_arrays.py ds
"""

import sys

import keras
import numpy as np

import evenshard


def main(output: str) -> None:
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 3000)
    x = (random.normal(size=(3, 8, 8))[y] + random.normal(size=(3000, 8, 8))).astype(np.float32)
    evenshard.build(
        evenshard.Arrays({"x": x, "y": y}, label="y"), output, split={"train": 2, "validation": 1}
    )

    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3, "softmax")])
    model.compile("adam", "categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(
        evenshard.open(output, "train").tf(32, x="x", y="y", num_classes=3, shuffle=True),
        validation_data=evenshard.open(output, "validation").tf(256, x="x", y="y", num_classes=3),
        epochs=4,
        shuffle=False,  # the reader has shuffled already
        verbose=2,
    )
    print(f"validation accuracy: {history.history['val_accuracy'][-1]:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
