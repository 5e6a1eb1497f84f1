"""The heat map of importance over an image."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from numpy.typing import NDArray

from rate_torch.views.figures import new_axes

IMAGE_SIZE = (5.2, 4.2)


def plot_image(importance: NDArray[Any], mean_image: NDArray[Any], title: str, ax: Axes | None = None) -> Axes:
    """Draw a map of shape (H, W) over a mean image of shape (H, W) or (C, H, W), which is shown in grey."""
    ax = ax or new_axes(IMAGE_SIZE)
    grey = mean_image.reshape(-1, *importance.shape).mean(0)
    ax.imshow(grey, cmap="gray_r", alpha=0.45, interpolation="nearest")
    levels = np.linspace(0, 1, 256)
    colours = colormaps["YlOrRd"](levels)
    colours[:, 3] = np.minimum(2.2 * levels, 0.95)  # the image shows through where nothing matters
    heat = ax.imshow(importance, cmap=ListedColormap(colours), norm=PowerNorm(0.7, vmin=0), interpolation="nearest")
    ax.figure.colorbar(heat, ax=ax, label="RATE per pixel", shrink=0.8)
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, loc="left")
    return ax
