"""Train with Accelerate, under `accelerate launch` or torchrun. Run it again to go on from the last epoch."""

import argparse
import shutil
from pathlib import Path

import recipe
import torch
from accelerate import Accelerator, DataLoaderConfiguration

import hpcreader

ACCUMULATE = 2  # batches for each step of the optimiser


def main() -> None:
    args = recipe.parse_arguments(__doc__)
    accelerator = Accelerator(
        cpu=not (torch.cuda.is_available() or torch.xpu.is_available()),
        gradient_accumulation_steps=ACCUMULATE,
        # mini_batch_size is that of all ranks together, so a scheduler is to take one step for each, not one a rank.
        dataloader_config=DataLoaderConfiguration(split_batches=True),
    )
    with hpcreader.open(args.config) as data:
        fit(accelerator, data, args)
    accelerator.end_training()


def fit(accelerator: Accelerator, data: hpcreader.Data, args: argparse.Namespace) -> None:
    model, checkpoint = recipe.make_model(args), args.folder / "checkpoint"
    model, optimizer, train = accelerator.prepare(model, recipe.make_optimizer(model, args), data["train"])
    accelerator.register_for_checkpointing(train)
    if checkpoint.exists():
        accelerator.load_state(checkpoint)

    for epoch in train.epochs(args.epochs):
        model.train()
        for batch in train:
            with accelerator.accumulate(model):
                scores = model(batch["data"].float())
                loss = recipe.step_loss(scores, batch["label"], batch.valid, batch.global_size, data.replicas)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
        save(accelerator, checkpoint)
        hits = validate(accelerator, model, data["validate"])
        accelerator.print(f"epoch {epoch}: accuracy {hits.float().mean():.4f} on {len(hits)} samples", flush=True)


@torch.no_grad()
def validate(accelerator: Accelerator, model: torch.nn.Module, batches: hpcreader.Role) -> torch.Tensor:
    """Whether each sample of the role was classified rightly."""
    model.eval()
    hits = (model(batch["data"].float()).argmax(1) == batch["label"] for batch in batches)
    return torch.cat([accelerator.gather_for_metrics(each.int()) for each in hits])


def save(accelerator: Accelerator, checkpoint: Path) -> None:
    """The previous checkpoint stays until the new one is whole."""
    partial = checkpoint.with_suffix(".partial")
    accelerator.save_state(partial)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        shutil.rmtree(checkpoint, ignore_errors=True)
        partial.rename(checkpoint)
    accelerator.wait_for_everyone()


if __name__ == "__main__":
    main()
