"""The training scripts in jobs/, unchanged, on real digits."""

import contextlib
import io
import itertools
import os
import runpy
import signal
import sys

import digits
import made
import pytest
import torch
from launching import on_ranks
from torch.optim.optimizer import register_optimizer_step_post_hook

import hpcreader

EPOCHS = 6
STOP = 2 * digits.STEPS + 10
RUNS = [
    ("train_ddp.py", "image", signal.SIGUSR1),
    ("train_ddp.py", "hdf5", signal.SIGTERM),
    ("train_lightning.py", "hdf5", signal.SIGUSR1),
]


def run_scripts(commands, signal_after=None):
    """One after another, since starting a rank takes longer than a run. Only the last rank gets the signal."""
    sys.path.insert(0, str(digits.JOBS))
    outputs, own_arguments = [], sys.argv
    for sys.argv, (_, _, number) in zip(commands, RUNS, strict=True):
        steps = itertools.count(1)

        def after_step(*_, steps=steps, number=number):
            if next(steps) == signal_after and torch.distributed.get_rank() == torch.distributed.get_world_size() - 1:
                os.kill(os.getpid(), number)

        with register_optimizer_step_post_hook(after_step), contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(sys.argv[0], run_name="__main__")
        outputs.append(output.getvalue())
    sys.argv = own_arguments
    return outputs


def weights(folder):
    checkpoint = torch.load(next(folder.glob("checkpoint.*")), weights_only=True)
    return list((checkpoint.get("model") or checkpoint["state_dict"]).values())


def test_digits_are_learnt_and_a_stop_and_a_change_of_ranks_leave_no_trace(tmp_path):
    pytest.importorskip("lightning")
    configs = {kind: digits.write_config(tmp_path, kind) for kind in ("image", "hdf5")}
    whole, broken = ([tmp_path / f"{name}{k}" for k in range(len(RUNS))] for name in ("whole", "broken"))

    def train(folders, signal_after=None, **options):
        runs = zip(RUNS, folders, strict=True)
        commands = [digits.command(script, configs[kind], folder, EPOCHS) for (script, kind, _), folder in runs]
        return on_ranks(run_scripts, commands, signal_after, timeout=240, **options).results[0]

    unbroken = train(whole, ranks=None)
    stopped = train(broken, STOP, ranks=3, nodes=2)
    assert "stopped after step 9 of epoch 2" in stopped[0]
    assert all((folder / "interrupted").exists() for folder in broken)
    resumed = train(broken, ranks=2)
    assert "starting at sample 640 of epoch 2" in resumed[0]
    assert not any((folder / "interrupted").exists() for folder in broken)

    for k in range(len(RUNS)):
        accuracies = digits.accuracies(unbroken[k])
        assert len(accuracies) == EPOCHS and accuracies[-1] > 0.95
        assert digits.accuracies(stopped[k] + resumed[k]) == accuracies
        torch.testing.assert_close(weights(broken[k]), weights(whole[0]), rtol=0, atol=1e-4)


def test_lightning_resumes_from_every_kind_of_checkpoint(tmp_path):
    lightning = pytest.importorskip("lightning")
    config = made.config(made.hdf5_rows(tmp_path, (14,)) | {"validation_fraction": 0.25}, batch=4)
    saved = []

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

        def training_step(self, batch, index):
            assert (batch.epoch, batch.step) == (self.current_epoch, index)
            self.seen.append(batch.ids.tolist())
            return self.weight.sum()

        def validation_step(self, batch):
            pass

    class Saver(lightning.Callback):
        def save(self, trainer, module, *_):
            if not trainer.sanity_checking:
                saved.append((tmp_path / f"{len(saved)}.ckpt", len(module.seen)))
                trainer.save_checkpoint(saved[-1][0])

        on_train_batch_end = on_validation_end = on_train_epoch_end = save

    def fit(callbacks, checkpoint=None):
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
        environment = [pytest.importorskip("lightning.pytorch.plugins.environments").LightningEnvironment()]
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=callbacks, plugins=environment, **quiet)
        with hpcreader.open(config) as data:
            trainer.fit(module := Recorder(), data["train"], data["validate"], ckpt_path=checkpoint)
        return module.seen

    unbroken = fit([Saver()])
    with hpcreader.open(config) as data:
        assert unbroken == [batch.ids.tolist() for _ in range(3) for batch in data["train"]]
    assert len(saved) == 3 * (3 + 2)
    assert [fit([], checkpoint) for checkpoint, _ in saved] == [unbroken[done:] for _, done in saved]
