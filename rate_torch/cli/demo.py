"""``rate-torch demo``: every question about one trained network, on real data that needs no download."""

from pathlib import Path
from typing import Annotated

import typer

from rate_torch.cli.terminal import reading, say, step

#: What scikit-learn calls age, sex, bmi, bp and s1 to s6.
_NAMES = (
    *("age", "sex", "BMI", "blood pressure", "cholesterol"),
    *("LDL", "HDL", "cholesterol / HDL", "log triglycerides", "glucose"),
)


def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the picture.")] = Path("rate_demo.png"),
    epochs: Annotated[int, typer.Option(min=1, help="How long to train.")] = 400,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the training and the draws.")] = 0,
) -> None:
    """Train a Bayesian network on 442 diabetes patients, then rank, test and draw what drives their disease."""
    if not plot.parent.is_dir() or plot.is_dir() or plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter("Name a .png, .pdf or .svg file in a folder that exists.", param_hint="--plot")

    with reading():
        import torch
        from matplotlib.figure import Figure
        from sklearn.datasets import load_diabetes
        from sklearn.metrics import r2_score
        from torch.utils.data import DataLoader, TensorDataset

        import rate_torch as rt
        from rate_torch._base.isolation import seeded
        from rate_torch.callbacks import RATECallback
        from rate_torch.cli.workflow.training import train_quietly
        from rate_torch.models import BayesianMLP

        X, y = (torch.tensor(values, dtype=torch.float32) for values in load_diabetes(return_X_y=True, scaled=False))
        held_out = torch.arange(len(X)) % 2 == 1
        X_train, X_test = X[~held_out], X[held_out]
    with seeded(seed), step("Training") as progress:
        model = BayesianMLP(len(_NAMES))
        callback = RATECallback(names=_NAMES, seed=seed)
        loader = DataLoader(TensorDataset(X_train, y[~held_out]), batch_size=45, shuffle=True)
        train_quietly(model, loader, epochs * len(loader), progress, callback)
    with step("Asking the model"):
        result = callback.result
        assert result is not None
        predicted = model.predict(X_test)
        found = rt.discover(model, X_test, y[held_out], background=X_train, names=_NAMES, seed=seed)
        curve = rt.curve(model, X_train, result.top(1)[0], names=_NAMES, seed=seed)
        worst = rt.attribute(model, X_test[predicted.argmax(), None], background=X_train, names=_NAMES, seed=seed)

    figure = Figure(figsize=(11, 7), layout="constrained")
    axes = figure.subplots(2, 2).flatten()
    result.plot(ax=axes[0])
    found.plot(ax=axes[1])
    curve.plot(ax=axes[2])
    worst.plot_row(0, 6, ax=axes[3])
    titles = "Which inputs matter?", "Which are real?", f"What does {curve.feature} do?", "Why this patient's outlook?"
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title("", loc="right")
        ax.set_title(title, loc="left", weight="bold")
    figure.savefig(plot, dpi=130)

    say("How far diabetes progressed in a year, from ten measurements (Efron and others 2004).")
    say(f"Every second patient is held out. On those {len(X_test)}, R² is {r2_score(y[held_out], predicted):.2f}.")
    rise = f"From its lowest value to its highest, the outlook changes by {curve.mean[-1] - curve.mean[0]:+.0f} points."
    tests = f"{found!r}\nThese are tests of the data, so an input can be real although the network hardly uses it."
    for title, answer in zip(titles, (repr(result), tests, rise, repr(worst)), strict=True):
        say("", title, style="bold")
        say(answer)
    say(f"\nSaved the picture to {plot}")
