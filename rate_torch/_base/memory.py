"""Refusing work that cannot fit, before it starts."""

import psutil
import torch


def require_memory(n_bytes: float, device: torch.device, work: str, remedy: str) -> None:
    """Raise MemoryError if ``work`` needs more memory than the device has free."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = psutil.virtual_memory().available
    if n_bytes > free:
        raise MemoryError(
            f"{work} needs about {n_bytes / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB is free on "
            f"{device}. {remedy}"
        )
