"""Train with DDP. On SIGUSR1 or SIGTERM it saves and stops; run it again, on any number of ranks."""

import argparse
import os
from pathlib import Path
from typing import Any

import recipe
import torch
import torch.distributed as distributed
from preemption import Preemption
from torch.nn.parallel import DistributedDataParallel

import hpcreader


def main() -> None:
    args = recipe.parse_arguments(__doc__)
    preemption = Preemption(args.folder)
    with hpcreader.open(args.config) as data:
        data.init_torch_distributed()
        preemption.record(interrupted=not fit(data, args, preemption))
    distributed.destroy_process_group()


def fit(data: hpcreader.Data, args: argparse.Namespace, preemption: Preemption) -> bool:
    """Whether it got to the end."""
    train, model = data["train"], recipe.make_model(args).to(data.device)
    optimizer = recipe.make_optimizer(model, args)
    checkpoint = args.folder / "checkpoint.pt"
    parts = {"model": model, "optimizer": optimizer, "reader": train}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location=data.device, weights_only=True).items():
            parts[name].load_state_dict(state)
    parallel = DistributedDataParallel(model)
    say("starting at sample {position} of epoch {epoch}".format_map(train.state_dict()))

    for epoch in train.epochs(args.epochs):
        model.train()
        for batch in train:
            optimizer.zero_grad()
            scores = parallel(batch["data"].float())
            recipe.step_loss(scores, batch["label"], batch.valid, batch.global_size, data.replicas).backward()
            optimizer.step()
            if preemption.agreed():
                save(parts, checkpoint)
                say(f"stopped after step {batch.step} of epoch {epoch}")
                return False
        save(parts, checkpoint)
        say(f"epoch {epoch}: accuracy {accuracy(model, data):.4f}")
    return True


@torch.no_grad()
def accuracy(model: torch.nn.Module, data: hpcreader.Data) -> float:
    model.eval()
    totals = torch.zeros(2, dtype=torch.int64, device=data.device)
    for batch in data["validate"]:
        totals += recipe.hits_and_samples(model(batch["data"].float()), batch["label"], batch.valid)
    distributed.all_reduce(totals)
    return float(totals[0] / totals[1])


def save(parts: dict[str, Any], checkpoint: Path) -> None:
    """A kill in mid-write leaves the previous checkpoint whole."""
    if distributed.get_rank() == 0:
        with checkpoint.with_suffix(".partial").open("wb") as file:
            torch.save({name: part.state_dict() for name, part in parts.items()}, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, checkpoint)


def say(text: str) -> None:
    if distributed.get_rank() == 0:
        print(text, flush=True)


if __name__ == "__main__":
    main()
