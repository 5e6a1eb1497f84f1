"""Refusing work that cannot fit, before it starts."""

import psutil
import torch


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def require_memory(n_bytes: float, device: torch.device, work: str, remedy: str) -> None:
    """Raise MemoryError if ``work`` needs more memory than the device has free."""
    if n_bytes > (free := free_memory(device)):
        raise MemoryError(
            f"{work} needs about {n_bytes / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB is free on "
            f"{device}. {remedy}"
        )
