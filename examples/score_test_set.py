"""Scores a split with a saved Keras model, and writes each image's name beside its prediction.

python examples/score_test_set.py ds test model.keras scores.csv
"""

import csv
import sys

import keras

import evenshard


def main(dataset: str, split: str, model_file: str, output: str) -> None:
    data = evenshard.open(dataset, split)
    model = keras.models.load_model(model_file)
    scores = model.predict(data.tf(64, x="image", resize=model.input_shape[1:3]), verbose=0)
    # A set with no labels knows the classes if it was built with --classes. Else they go by number.
    classes = dict(zip(data.class_numbers, data.classes, strict=True))
    with open(output, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["name", "class", "score"])
        for name, row in zip(data.names(), scores, strict=True):
            writer.writerow([name, classes.get(row.argmax(), row.argmax()), row.max()])


if __name__ == "__main__":
    main(*sys.argv[1:])
