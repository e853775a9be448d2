"""Trains a small PyTorch network to give each pixel a class, on images of any number of channels.

evenshard images --input tiles/images --masks tiles/masks --split train=4,validation=1 --output ds
python examples/train_segmentation.py ds
"""

import sys

import torch
from torch import nn

import evenshard

IGNORE = 255
PREPARED = {"resize": 64, "normalize": True, "channels_first": True, "x": "image", "y": "mask"}


def main(dataset: str, epochs: str = "10") -> None:
    train, validation = evenshard.open(dataset, "train"), evenshard.open(dataset, "validation")
    channels = len(train.statistics["pixels"]["mean"])
    classes = max(train.class_numbers) + 1

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=2, dilation=2)),
        *(nn.ReLU(), nn.Conv2d(16, classes, 1)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loader = train.torch(
        8, shuffle=True, crop="random", flip=True, **PREPARED
    )  # masks move with their images
    for _ in range(int(epochs)):
        for images, masks in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), masks.long(), ignore_index=IGNORE).backward()
            optimizer.step()

    confusion = torch.zeros(classes, classes)
    with torch.no_grad():
        for images, masks in validation.torch(32, **PREPARED):
            pairs = (masks.long() * classes + model(images).argmax(1))[masks != IGNORE]
            confusion += pairs.bincount(minlength=classes**2).reshape(classes, classes)
    right = confusion.diag()
    overlap = right / (confusion.sum(0) + confusion.sum(1) - right)
    print(f"channels: {channels}\nvalidation mean IoU: {overlap.nanmean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
