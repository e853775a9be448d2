"""Trains a small PyTorch network on images of any number of channels: RGB and infrared, say.

evenshard images --input naip/images --label-from '{label}_20*.tif' --split train=4,validation=1 --output ds
python examples/train_on_channels.py ds
"""

import sys

import torch
from torch import nn

import evenshard

PREPARED = {"resize": 32, "normalize": True, "channels_first": True, "x": "image", "y": "label"}


def main(dataset: str, epochs: str = "10") -> None:
    train, validation = evenshard.open(dataset, "train"), evenshard.open(dataset, "validation")
    channels = train[0]["image"].shape[2]

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(channels, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 6 * 6, len(train.classes))),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.002)
    loader = train.torch(16, shuffle=True, **PREPARED)
    for _ in range(int(epochs)):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    with torch.no_grad():
        batches = validation.torch(64, **PREPARED)
        right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in batches)
    print(f"channels: {channels}\nvalidation accuracy: {right / len(validation):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
