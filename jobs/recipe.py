"""What both training scripts train. Replace the model and the optimiser with your own."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("config", help="a config with the roles train and validate")
    parser.add_argument("folder", type=Path, help="for the checkpoint; a run goes on from the one that it finds here")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--channels", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=0.02)
    return parser.parse_args()


def make_model(args: argparse.Namespace) -> nn.Module:
    """BatchNorm or dropout would make the weights depend on how a step is divided among ranks."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(args.channels, 16, 3, padding=1),
        nn.GroupNorm(4, 16),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 64),
        nn.GELU(),
        nn.Linear(64, args.classes),
    )


def make_optimizer(model: nn.Module, args: argparse.Namespace) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), args.learning_rate, momentum=0.9)


def step_loss(scores: Tensor, labels: Tensor, valid: Tensor, global_size: int, replicas: int) -> Tensor:
    """DDP averages over ranks, so this is the mean over the step's samples, also if shares differ or are empty."""
    return (nn.functional.cross_entropy(scores, labels, reduction="none") * valid).sum() * replicas / global_size


def hits_and_samples(scores: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
    return torch.stack([((scores.argmax(1) == labels) & valid).sum(), valid.sum()])
