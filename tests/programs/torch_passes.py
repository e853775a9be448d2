"""Saves two passes of a DataLoader for each (dataset, split, options) in a pickle, as NumPy arrays."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

import evenshard


def as_numpy(batch):
    return {k: v.numpy() if torch.is_tensor(v) else np.array(v, object) for k, v in batch.items()}


if __name__ == "__main__":
    path, passes = Path(sys.argv[1]), []
    for folder, split, options in pickle.loads(path.read_bytes()):
        loader = evenshard.open(folder, split).torch(**options)
        assert isinstance(loader, torch.utils.data.DataLoader)
        passes.append([(len(loader), list(map(as_numpy, loader))) for _ in range(2)])
    data = evenshard.open(folder, split)
    assert list(data.torch(len(data), collate_fn=len, num_workers=1)) == [len(data)]
    assert torch.is_tensor(next(iter(data.torch(2, pin_memory=True, x="n"))))
    try:
        data.torch(2, sampler=range(3))
        raise AssertionError("a sampler was taken")
    except evenshard.UsageError as error:
        assert "data.select" in str(error)
    assert not {"tensorflow", "apache_beam"} & sys.modules.keys()
    path.write_bytes(pickle.dumps(passes))
