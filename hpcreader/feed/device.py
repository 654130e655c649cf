"""Which device is this rank's."""

import torch

from hpcreader.core.errors import ConfigError


def choose_device(setting: str, local_rank: int) -> torch.device:
    """Under per-task binding a rank sees one GPU, numbered 0; otherwise a node's ranks take its GPUs in turn."""
    if setting == "cpu" or (setting == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    visible = torch.cuda.device_count()
    index = torch.device(setting).index if ":" in setting else None
    if not visible or (index or 0) >= visible:
        raise ConfigError(
            f'device is "{setting}", but this rank sees {visible} GPUs: check CUDA_VISIBLE_DEVICES and the '
            "launcher's GPU options"
        )
    if index is None:
        chosen_by_script = torch.cuda.is_initialized() and torch.cuda.current_device() != 0
        index = torch.cuda.current_device() if chosen_by_script else local_rank % visible
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
