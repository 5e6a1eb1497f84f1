"""``rate-torch demo``: the main job from start to end, on data that needs no download."""

import logging
import warnings
from pathlib import Path
from typing import Annotated

import typer


def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the bar plot.")] = Path("rate_demo.png"),
    epochs: Annotated[int, typer.Option(min=1, help="How long to train.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the split and the training.")] = 0,
) -> None:
    """Train a Bayesian network on scikit-learn's breast cancer data, and rank its 30 measurements."""
    if not plot.parent.is_dir() or plot.is_dir() or plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter("Name a .png, .pdf or .svg file in a folder that exists.", param_hint="--plot")

    import torch
    from lightning.pytorch import Trainer
    from rich.console import Console
    from sklearn.datasets import load_breast_cancer
    from torch.utils.data import DataLoader, TensorDataset

    from rate_torch.callbacks import RATECallback
    from rate_torch.cli.progress import EpochProgress
    from rate_torch.models import BayesianMLP
    from rate_torch.posteriors.isolation import seeded
    from rate_torch.views.bars import bars_size
    from rate_torch.views.figures import file_axes

    console, data = Console(markup=False, highlight=False, soft_wrap=True), load_breast_cancer()
    X, y = torch.tensor(data.data, dtype=torch.float32), torch.tensor(data.target)
    console.print(f"Wisconsin breast cancer data: {len(X)} biopsies, {X.shape[1]} measurements of their cell nuclei")
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    with seeded(seed), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        held_out, train = torch.randperm(len(X)).tensor_split([len(X) // 4])
        model, callback = BayesianMLP(X.shape[1], task="classification"), RATECallback(names=data.feature_names)
        trainer = Trainer(
            max_epochs=epochs,
            callbacks=[callback, EpochProgress(console)],
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model, DataLoader(TensorDataset(X[train], y[train]), batch_size=64, shuffle=True))

    right = int(((model.predict(X[held_out]) > 0.5) == y[held_out]).sum())
    console.print(f"Held-out accuracy: {right / len(held_out):.1%} ({right} of {len(held_out)})\n")
    result = callback.result
    assert result is not None
    console.print(repr(result))
    figure, ax = file_axes(bars_size(15))
    result.plot(15, ax=ax)
    figure.savefig(plot, dpi=130)
    console.print(f"\nSaved the plot to {plot}")
