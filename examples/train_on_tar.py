"""Trains in PyTorch straight from a tar of class folders: python examples/train_on_tar.py DATA.tar"""

import sys

import cv2
import numpy as np
import torch

import evenshard


def decode(data: bytes) -> torch.Tensor:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    return torch.from_numpy(cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA)).permute(2, 0, 1) / 255


def main(path: str) -> None:
    images = evenshard.open_tar(path, transform=decode)
    classes, labels = np.unique([name.split("/")[-2] for name in images.names()], return_inverse=True)
    data = torch.utils.data.StackDataset(images, labels)
    loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True, num_workers=2)

    layers = torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.LazyLinear(len(classes))
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(2):
        total = 0.0
        for image, label in loader:
            loss = torch.nn.functional.cross_entropy(model(image), label)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(label)
        print(f"epoch {epoch}: {len(data)} images, loss {total / len(data):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
