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
    with open(output, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["name", "class", "score"])
        for name, row in zip(data.names(), scores, strict=True):
            writer.writerow([name, data.classes[row.argmax()], row.max()])


if __name__ == "__main__":
    main(*sys.argv[1:])
