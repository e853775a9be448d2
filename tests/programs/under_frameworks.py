"""Reads a table of numbered rows in two processes, under plain DDP, Lightning and Accelerate.

Each rank saves the numbers that it got, by scenario and epoch.
"""

import collections
import json
import logging
import os
import socket
import sys
import warnings
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist

import evenshard

DATA, WORK = evenshard.open(sys.argv[1], hold=False), Path(sys.argv[2])
BATCH, EPOCHS = 8, 3
got = collections.defaultdict(lambda: [[] for _ in range(EPOCHS)])


def new_loader(**options):
    return DATA.torch(BATCH, shuffle=True, **options)


class Model(lightning.LightningModule):
    def __init__(self, scenario):
        super().__init__()
        self.scenario, self.weight = scenario, torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        got[self.scenario][self.current_epoch] += batch["n"].tolist()
        return self.weight.sum()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            got[f"{self.scenario} validation"][self.current_epoch] += batch["n"].tolist()

    def predict_step(self, batch):
        got["lightning predict"][0] += batch["n"].tolist()

    def predict_dataloader(self):
        return DATA.torch(BATCH)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Checkpoints(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if trainer.current_epoch == 1 and index in (2, trainer.num_training_batches - 1):
            trainer.save_checkpoint(WORK / ("middle" if index == 2 else "last-batch"))

    def on_validation_end(self, trainer, module):
        if trainer.current_epoch == 1:
            trainer.save_checkpoint(WORK / "validated")

    def on_train_epoch_end(self, trainer, module):
        if trainer.current_epoch == 1:
            trainer.save_checkpoint(WORK / "end")


def trainer(**options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, **quiet, **options
    )


def under_lightning(rank):
    loader = new_loader(num_workers=2)  # before there is a process group
    if rank == 1:
        next(iter(loader))
    trainer(callbacks=[Checkpoints()]).fit(Model("lightning"), loader, DATA.torch(BATCH))
    for name in ("middle", "last-batch", "validated", "end"):
        trainer().fit(Model(f"lightning from {name}"), new_loader(), DATA.torch(BATCH), ckpt_path=WORK / name)
    trainer().fit(Model("lightning with step"), new_loader(step=3))
    trainer().predict(Model(""))


def under_ddp(rank):
    loader = new_loader(num_workers=2, transform=dict)
    for epoch in range(EPOCHS):
        if rank == epoch:
            next(iter(loader))
        got["ddp"][epoch] = [n for batch in loader for n in batch["n"].tolist()]


def under_accelerate(rank, scenario, checkpoint=None):
    accelerator = accelerate.Accelerator(cpu=True)
    loader = new_loader(num_workers=2)
    accelerator.register_for_checkpointing(loader)
    prepared = accelerator.prepare(loader)
    if checkpoint:
        accelerator.load_state(WORK / checkpoint)
    first = loader.state_dict()["epoch"]
    if rank == 1:
        next(iter(prepared))
    for epoch in range(first, EPOCHS):
        for step, batch in enumerate(prepared):
            got[scenario][epoch] += batch["n"].tolist()
            if not checkpoint and epoch == 1 and step in (2, len(prepared) - 1):
                accelerator.save_state(WORK / ("a-middle" if step == 2 else "a-end"))
    accelerator.wait_for_everyone()


def gathered():
    accelerator = accelerate.Accelerator(cpu=True)
    for batch in accelerator.prepare(DATA.torch(BATCH)):
        got["objects"][0] += accelerator.gather_for_metrics(batch["n"].tolist())
    for batch in accelerator.prepare(DATA.torch(BATCH, pad=True)):
        got["tensors"][0] += accelerator.gather_for_metrics(batch["n"]).tolist()


def run(rank, port):
    ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0}
    os.environ.update({name: str(value) for name, value in ranks.items()})
    # As under torchrun, the ranks only connect to a store that is there already.
    os.environ.update(
        TORCHELASTIC_RUN_ID="test", TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0"
    )
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    under_lightning(rank)
    under_ddp(rank)
    under_accelerate(rank, "accelerate")
    under_accelerate(rank, "accelerate from middle", "a-middle")
    under_accelerate(rank, "accelerate from end", "a-end")
    gathered()
    (WORK / f"{rank}.json").write_text(json.dumps(got))
    dist.barrier()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    # PyTorch's own server would listen on every interface.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    ranks = torch.multiprocessing.start_processes(run, (port,), 2, join=False, start_method="fork")
    store = dist.TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    while not ranks.join():
        pass
