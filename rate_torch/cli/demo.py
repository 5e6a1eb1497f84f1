"""``rate-torch demo``: the main job from start to end, on data that needs no download."""

from pathlib import Path
from typing import Annotated

import typer

from rate_torch.cli.terminal import say, step


def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the bar plot.")] = Path("rate_demo.png"),
    epochs: Annotated[int, typer.Option(min=1, help="How long to train.")] = 150,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the split and the training.")] = 0,
) -> None:
    """Train a Bayesian network on scikit-learn's breast cancer data, and rank its 30 measurements."""
    if not plot.parent.is_dir() or plot.is_dir() or plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter("Name a .png, .pdf or .svg file in a folder that exists.", param_hint="--plot")

    import torch
    from sklearn.datasets import load_breast_cancer
    from torch.utils.data import DataLoader, TensorDataset

    from rate_torch._base.isolation import seeded
    from rate_torch.callbacks import RATECallback
    from rate_torch.cli.workflow.training import train_quietly
    from rate_torch.models import BayesianMLP
    from rate_torch.views.bars import bars_size
    from rate_torch.views.figures import file_axes

    data = load_breast_cancer()
    X = torch.tensor(data.data, dtype=torch.float32)
    y = torch.tensor(data.target)
    say(f"Wisconsin breast cancer data: {len(X)} biopsies, {X.shape[1]} measurements of their cell nuclei")
    with seeded(seed), step("Training") as progress:
        held_out, train = torch.randperm(len(X)).tensor_split([len(X) // 4])
        model = BayesianMLP(X.shape[1], task="classification")
        callback = RATECallback(names=data.feature_names)
        loader = DataLoader(TensorDataset(X[train], y[train]), batch_size=64, shuffle=True)
        train_quietly(model, loader, epochs * len(loader), X.device, progress, callback)

    right = int(((model.predict(X[held_out]) > 0.5) == y[held_out]).sum())
    say(f"Held-out accuracy: {right / len(held_out):.1%} ({right} of {len(held_out)})\n")
    result = callback.result
    assert result is not None
    say(repr(result))
    figure, ax = file_axes(bars_size(15))
    result.plot(15, ax=ax)
    figure.savefig(plot, dpi=130)
    say(f"\nSaved the plot to {plot}")
