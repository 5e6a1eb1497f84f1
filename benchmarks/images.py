"""Which pixels matter? Run as ``python -m benchmarks.images``."""

import pandas as pd
import torch
from captum.attr import IntegratedGradients
from torch import nn

import rate_torch as rt
from benchmarks.common import main, timed, train_plain
from examples.real_data import digits
from rate_torch.posteriors import LastLayerLaplace, MCDropout

NETWORKS = {
    "CNN": lambda: nn.Sequential(
        *(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Dropout(0.25), nn.Linear(32, 2)),
    ),
    "MLP": lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Dropout(0.25), nn.Linear(64, 2)),
}


def shuffled_accuracy(network, X, y, scores, *, together):
    """Return the accuracy over 10 shuffles of the top 100 pixels among the images: as one block, or each alone."""
    top, flat = scores.flatten().topk(100).indices, X.flatten(1).repeat(10, 1, 1)
    donors = torch.rand(10, len(X), 1 if together else 100).argsort(1).expand(-1, -1, 100)
    flat[:, :, top] = flat[:, :, top].gather(1, donors)
    with torch.no_grad():
        return (network(flat.reshape(-1, 1, 28, 28)).argmax(1) == y.repeat(10)).float().mean().item()


def scorers(network, X):
    gradients = IntegratedGradients(lambda x: network(x).diff(dim=1)[:, 0])

    def integrated(baseline):
        return gradients.attribute(X, baseline, internal_batch_size=len(X)).abs().mean(0)

    def laplace(**options):
        return rt.explain(LastLayerLaplace(network, X, None, "classification"), X, **options).rate

    return {
        "RATE, Laplace": laplace,
        "RATE, dropout": lambda: rt.explain(MCDropout(network, logits=True), X).rate,
        "paper's RATE, Laplace": lambda: laplace(method="paper"),
        "IG from black": lambda: integrated(0),
        "IG from the mean image": lambda: integrated(X.mean(0, keepdim=True)),
        "random": lambda: torch.rand(784),
    }


def mnist():
    """held-out accuracy after shuffling each method's top 100 pixels (lower is better), 5 seeds"""
    rows = []
    for pair in ((3, 8), (4, 9)):
        for kind, make in NETWORKS.items():
            for seed in range(5):
                torch.manual_seed(seed)
                (X, X_held), (y, y_held) = (values.tensor_split([700]) for values in digits(*pair))
                network = train_plain(make(), X, y, nn.functional.cross_entropy, epochs=15)
                for name, score in scorers(network, X).items():
                    scores, time = timed(score)
                    left = [shuffled_accuracy(network, X_held, y_held, scores, together=t) for t in (True, False)]
                    rows.append((f"{pair} {kind}", name, *left, time))
    table = pd.DataFrame(rows, columns=["case", "method", "shuffled as a block", "shuffled one by one", "seconds"])
    for column in table.columns[2:]:
        print(f"\n{column}\n{table.pivot_table(column, 'method', 'case', sort=False).round(3).to_string()}")


if __name__ == "__main__":
    main(mnist)
