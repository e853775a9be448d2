"""Saves torchvision's random crops for some sizes, and its antialiased result for some crops of a photo."""

import pickle
import sys
from pathlib import Path

import torch
from torchvision.transforms import RandomResizedCrop, functional

path = Path(sys.argv[1])
sizes, photo, crops = pickle.loads(path.read_bytes())
torch.manual_seed(0)
drawn = [
    [RandomResizedCrop.get_params(picture, [0.08, 1], [3 / 4, 4 / 3]) for _ in range(3000)]
    for picture in (torch.empty(1, *size) for size in sizes)
]
planes = torch.from_numpy(photo).permute(2, 0, 1)
resized = [
    functional.resized_crop(planes, *crop, [side] * 2).permute(1, 2, 0).numpy() for crop, side in crops
]
path.write_bytes(pickle.dumps((drawn, resized)))
