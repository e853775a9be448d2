"""Trains on a CSV with no header, many numbers in each row, and a class in the last column.

python examples/train_on_wide_csv.py timit.csv frames
"""

import sys

import keras

import evenshard


def main(csv_file: str, output: str) -> None:
    evenshard.build(evenshard.Table(csv_file, label="-1"), output, split={"train": 0.9, "validation": 0.1})
    train, validation = evenshard.open(output, "train"), evenshard.open(output, "validation")
    # Integer labels keep their values, so some outputs may stand for no class.
    outputs = max(train.class_numbers) + 1
    model = keras.Sequential([keras.layers.Dense(256, "relu"), keras.layers.Dense(outputs, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train.tf(128, x="features", y="label", shuffle=True), epochs=5, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(validation.tf(128, x="features", y="label"), verbose=0)
    print(f"validation accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
