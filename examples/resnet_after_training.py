"""Explain a pretrained torchvision ResNet, with no retraining: which regions decide its commonest classes?

    python examples/resnet_after_training.py FOLDER

FOLDER holds a few hundred images or more, in one subfolder per class. RATE ranks positions over a whole data
set, so it tells most where the images are aligned, as faces and scans are. It needs the extra ``vision``.
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, models

import rate_torch as rt
from rate_torch.posteriors import LastLayerLaplace


def main(network: nn.Module, images: Dataset) -> rt.RateResult:
    loader = DataLoader(images, batch_size=32)
    with torch.no_grad():
        predicted = torch.cat([network.eval()(x).argmax(1) for x, _ in loader])
    classes = predicted.bincount(minlength=2).topk(2).indices.tolist()

    posterior = LastLayerLaplace(network, loader, likelihood="classification")
    result = rt.explain(posterior, loader, outputs=classes, patch=16)
    for label in classes:
        ax = result.plot_image(label)
        ax.set_title(f"Importance for class {label}", loc="left")
        ax.figure.savefig(f"resnet_class_{label}.png")
    return result


if __name__ == "__main__":
    weights = models.ResNet18_Weights.DEFAULT
    print(main(models.resnet18(weights=weights), datasets.ImageFolder(sys.argv[1], weights.transforms())))
