"""Scores a dataset in three processes of two loader workers each, and saves (name, prediction) pairs."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import evenshard


def score(rank, folder, work):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.FileStore(str(work / "store"), 3), rank=rank, world_size=3)
    scored = []
    for batch in evenshard.open(folder).torch(256, shuffle=True, num_workers=2):
        predictions = batch["image"][:, 0, 0].float() @ torch.tensor([65536.0, 256, 1])
        fragments = [None] * 3
        # A rank with a step too many would wait here for ever.
        dist.all_gather_object(fragments, list(zip(batch["name"], predictions.tolist(), strict=True)))
        scored += [pair for pairs in fragments for pair in pairs]
    if rank == 0:
        (work / "scores.json").write_text(json.dumps(scored))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(score, (sys.argv[1], Path(sys.argv[2])), 3, start_method="fork")
