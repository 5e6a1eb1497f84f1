"""Train a small convolutional network on MNIST with the callback, and map the pixels that each digit needs.

It needs the extra ``vision``, and downloads MNIST (LeCun, Cortes and Burges) through torchvision.
"""

import lightning
import torch
from matplotlib import pyplot
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import datasets, transforms

from rate_torch import RateResult
from rate_torch.callbacks import RATECallback
from rate_torch.posteriors import MCDropout


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            *(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Dropout(0.25), nn.Linear(64, 10)),
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 2e-3)


def main(images: Dataset, epochs: int = 5) -> RateResult:
    lightning.seed_everything(0)
    module = Classifier()
    callback = RATECallback(posterior=MCDropout(module.network, logits=True))
    lightning.Trainer(max_epochs=epochs, callbacks=[callback]).fit(module, DataLoader(images, 64, shuffle=True))

    figure, axes = pyplot.subplots(2, 5, figsize=(17, 5.5), layout="constrained")
    for digit, ax in enumerate(axes.flat):
        callback.result.plot_image(digit, ax=ax)
    figure.savefig("mnist_importance.png")
    return callback.result


if __name__ == "__main__":
    print(main(Subset(datasets.MNIST("data", download=True, transform=transforms.ToTensor()), range(10_000))))
