"""Train with Lightning. On SIGUSR1 it saves and stops; run it again, on any number of ranks."""

import argparse
from typing import Any

import lightning
import recipe
import torch
from lightning.pytorch.plugins.environments import MPIEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from preemption import Preemption

import hpcreader


class Classifier(lightning.LightningModule):
    def __init__(self, args: argparse.Namespace, replicas: int) -> None:
        super().__init__()
        self.args, self.replicas, self.model = args, replicas, recipe.make_model(args)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return recipe.make_optimizer(self, self.args)

    def on_before_batch_transfer(self, batch: hpcreader.Batch, dataloader_idx: int) -> tuple:
        """On a GPU, DDP may rebuild a mapping without its attributes, so they are taken out here."""
        return batch["data"].float(), batch["label"], batch.valid, batch.global_size

    def training_step(self, batch: tuple) -> torch.Tensor:
        images, labels, valid, global_size = batch
        return recipe.step_loss(self.model(images), labels, valid, global_size, self.replicas)

    def on_validation_epoch_start(self) -> None:
        self.totals = torch.zeros(2, dtype=torch.int64, device=self.device)

    def validation_step(self, batch: tuple) -> None:
        images, labels, valid, _ = batch
        self.totals += recipe.hits_and_samples(self.model(images), labels, valid)

    def on_validation_epoch_end(self) -> None:
        torch.distributed.all_reduce(self.totals)
        self.print(f"epoch {self.current_epoch}: accuracy {self.totals[0] / self.totals[1]:.4f}", flush=True)


class Preempted(Exception):
    """`trainer.should_stop` would count the epoch as finished."""


class SaveAndStop(lightning.Callback):
    def __init__(self, preemption: Preemption, checkpoint: str) -> None:
        self.preemption, self.checkpoint = preemption, checkpoint

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if self.preemption.agreed():
            trainer.save_checkpoint(self.checkpoint)
            raise Preempted

    def on_train_epoch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        trainer.save_checkpoint(self.checkpoint)


def make_trainer(data: hpcreader.Data, **options: Any) -> lightning.Trainer:
    """On the ranks that the launcher started, each with the device that the reader feeds."""
    data.init_torch_distributed()
    launcher = TorchElasticEnvironment() if TorchElasticEnvironment.detect() else MPIEnvironment()
    strategy = DDPStrategy(parallel_devices=[data.device] * data.world_size, cluster_environment=launcher)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    return lightning.Trainer(accelerator=data.device.type, strategy=strategy, **quiet | options)


def main() -> None:
    args = recipe.parse_arguments(__doc__)
    preemption, checkpoint = Preemption(args.folder), args.folder / "checkpoint.ckpt"
    with hpcreader.open(args.config) as data:
        callbacks = [SaveAndStop(preemption, str(checkpoint))]
        trainer = make_trainer(data, max_epochs=args.epochs, callbacks=callbacks, enable_checkpointing=False)
        resumed = checkpoint if checkpoint.exists() else None
        try:
            # Lightning saves and loads the role's state by itself.
            trainer.fit(Classifier(args, data.replicas), data["train"], data["validate"], ckpt_path=resumed)
            preemption.record(interrupted=False)
        except Preempted:
            preemption.record(interrupted=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
