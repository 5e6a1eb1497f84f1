"""A Bayesian multilayer perceptron in Pyro, trained by Lightning."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pyro
import torch
from pyro import distributions
from torch import Tensor, nn

from rate_torch._base.checks import require_count, require_finite, require_level
from rate_torch._base.isolation import seeded
from rate_torch.api.importance import draw
from rate_torch.inputs.sources import Data, rows_of
from rate_torch.inputs.trainer import training_rows
from rate_torch.linalg.source import require_finite_rows
from rate_torch.linalg.summary import Summary
from rate_torch.linalg.tolerances import precision
from rate_torch.models.bnn.either_package import AnyLightningModule
from rate_torch.models.bnn.perceptron import Perceptron
from rate_torch.models.prediction import Prediction, mixture_interval
from rate_torch.posteriors import UntrainedError

_INITIAL_SD = 0.001
#: Keeps the prior of an input that is switched off from collapsing to a point.
_LEAST_VARIANCE = 1e-10
_WARM_UP_STEPS = 700
_BATCH_ROWS = 10_000


class BayesianMLP(AnyLightningModule):
    """A Bayesian neural network with a mean-field Gaussian posterior.

    It standardises its inputs, and a regression target, from the training set, so the data needs no scaling.
    Each input and unit has a prior scale of its own, which is learned (automatic relevance determination). Batches are
    pairs (x, y), where a class is a number from 0 to ``n_classes`` − 1.

    ``model`` and ``guide`` are ordinary Pyro functions. They keep nothing in Pyro's parameter store.

    Args:
        n_features: The number of inputs.
        task: ``"regression"`` or ``"classification"``.
        n_classes: For classification. With two classes, f is the log odds of class 1.
        hidden: The width of each hidden layer.
        learning_rate: Adam's at the start. It falls to zero along a cosine if the run's length is known.
    """

    x_mean: Tensor
    x_sd: Tensor
    y_mean: Tensor
    y_sd: Tensor
    n_train: Tensor

    def __init__(
        self,
        n_features: int,
        task: Literal["regression", "classification"] = "regression",
        *,
        n_classes: int = 2,
        hidden: Sequence[int] = (64, 64),
        learning_rate: float = 0.01,
    ) -> None:
        super().__init__()
        if task not in ("regression", "classification"):
            raise ValueError(
                f"task must be 'regression' or 'classification' (with n_classes= for more than two), but is {task!r}."
            )
        require_count("n_features", n_features)
        require_count("n_classes", n_classes, 2)
        # Plain numbers, because NumPy's would stop the checkpoint from loading.
        n_features = int(n_features)
        n_classes = int(n_classes)
        hidden = [int(width) for width in hidden]
        settings = {"n_features": n_features, "task": task, "n_classes": n_classes, "hidden": hidden}
        self.save_hyperparameters({**settings, "learning_rate": float(learning_rate)})
        self.task = task
        self.n_classes = n_classes
        self.learning_rate = float(learning_rate)
        self.network = Perceptron([n_features, *hidden, n_classes if task == "classification" and n_classes > 2 else 1])
        self.loc = nn.Parameter(self.network.initial_weights())
        self.log_scale = nn.Parameter(torch.full_like(self.loc, math.log(_INITIAL_SD)))
        self.log_noise = nn.Parameter(torch.tensor(-1.0))
        self.register_buffer("x_mean", torch.zeros(n_features))
        self.register_buffer("x_sd", torch.ones(n_features))
        self.register_buffer("y_mean", torch.tensor(0.0))
        self.register_buffer("y_sd", torch.tensor(1.0))
        self.register_buffer("n_train", torch.tensor(0))

    def model(self, x: Tensor, y: Tensor | None = None) -> None:
        weights = pyro.sample("weights", self._prior())
        with pyro.plate("rows", len(x)):
            pyro.sample("y", self._likelihood(self._f(x, weights)), obs=y)

    def guide(self, x: Tensor, y: Tensor | None = None) -> None:
        if not self.n_train:
            raise UntrainedError("This BayesianMLP is untrained. Fit it first, with lightning.Trainer().fit.")
        pyro.sample("weights", self._posterior())

    def forward(self, x: Tensor) -> Tensor:
        """Return f under the posterior mean of the weights: a prediction of y, or logits."""
        return self._f(x, self.loc)

    def predict(self, X: Data, *, n_draws: int = 256, seed: int = 0) -> Tensor:
        """Return the posterior mean at each row of X.

        That is of y for regression, and of the probability of class 1 for two classes. With more classes it is
        of each one's probability, shape (n, n_classes).
        """
        return torch.cat([draws.mean(0) for draws in self._expectations(X, n_draws, seed)])

    def predict_interval(self, X: Data, *, level: float = 0.95, n_draws: int = 256, seed: int = 0) -> Prediction:
        """Return :meth:`predict` with a central interval. For regression it is for a new y, noise included."""
        require_level(level)
        parts = []
        for draws in self._expectations(X, n_draws, seed):
            if self.task == "regression":
                parts.append(mixture_interval(draws, (self.log_noise.exp() * self.y_sd).detach().to(draws), level))
            else:
                parts.append(
                    Prediction(draws.mean(0), *draws.quantile(draws.new_tensor([1 - level, 1 + level]) / 2, 0))
                )
        return Prediction(*map(torch.cat, zip(*parts, strict=True)))

    def _expectations(self, X: Data, n_draws: int, seed: int) -> Iterator[Tensor]:
        """Yield draws of the expected y or of the class probabilities, for one batch of rows at a time."""
        for x in rows_of(X).batches(_BATCH_ROWS):
            f = draw(self, x, n_draws=n_draws, seed=seed)
            yield f if self.task == "regression" else f.sigmoid() if f.ndim == 2 else f.softmax(2)

    def has_seen(self, X: Tensor) -> bool:
        """Return whether the rows X have the number and the means of the training rows."""
        if X.shape != (self.n_train, len(self.x_mean)):
            return False
        gaps = (X.double().mean(0).to(self.x_mean) - self.x_mean) / self.x_sd
        return bool(gaps.abs().max() < 0.1 / len(X))

    def predict_step(self, batch: Any) -> Prediction:
        return self.predict_interval(batch if isinstance(batch, Tensor) else batch[0])

    def on_train_start(self) -> None:
        """Measure the training set, unless earlier training already did."""
        if self.n_train:
            return
        with seeded(0):
            batches = (self._checked(batch) for batch in training_rows(self.trainer).with_targets(_BATCH_ROWS, None, 1))
            parts = (Summary.of(torch.cat([x.double(), y.double()[:, None]], 1)) for x, y in batches)
            summary = functools.reduce(Summary.merged, parts)
        mean, sd = (values.to(self.x_mean.dtype) for values in (summary.mean, summary.sd))
        if self.task == "regression" and sd[-1] == 0:
            raise ValueError("The target y is constant, so there is nothing to learn. Check which column it is.")
        self.n_train.fill_(summary.n_rows)
        self.x_mean.copy_(mean[:-1])
        self.x_sd.copy_(torch.where(sd > precision(torch.float32) * mean.abs(), sd, math.inf)[:-1])
        if self.task == "regression":
            self.y_mean.copy_(mean[-1])
            self.y_sd.copy_(sd[-1])

    def training_step(self, batch: Any) -> Tensor:
        """Return the negative ELBO per row. The KL term is phased in, or it prunes inputs before they are learned."""
        misfit = self._misfit(batch)
        divergence = torch.distributions.kl_divergence(self._posterior(), self._prior()) / self.n_train
        self.log(
            "train_loss", misfit + divergence, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(batch[1])
        )
        return misfit + min((self.global_step + 1) / _WARM_UP_STEPS, 1) ** 2 * divergence

    def validation_step(self, batch: Any) -> None:
        if self.n_train:  # the sanity check comes before the training set is measured
            self.log("val_loss", self._misfit(batch), prog_bar=True, sync_dist=True, batch_size=len(batch[1]))

    def test_step(self, batch: Any) -> None:
        self.log("test_loss", self._misfit(batch), sync_dist=True, batch_size=len(batch[1]))

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [
            {"params": [self.loc]},
            {"params": [self.log_scale, self.log_noise], "lr": 3 * self.learning_rate},
        ]
        # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        optimizer = torch.optim.Adam(
            groups, self.learning_rate, betas=(0.9, 0.99), fused=not self.trainer.gradient_clip_val
        )
        steps = self.trainer.estimated_stepping_batches
        steps = steps if steps > 0 else math.inf
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: (1 + math.cos(math.pi * t / steps)) / 2)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _posterior(self) -> Any:
        return distributions.Normal(self.loc, self.log_scale.exp(), validate_args=False).to_event(1)

    def _prior(self) -> Any:
        """Return the prior whose scales maximise the ELBO: one for the weights that leave each input or unit."""
        with torch.no_grad():
            variances = self.network.row_averages(self.loc.square() + (2 * self.log_scale).exp())
        return distributions.Normal(0.0, (variances + _LEAST_VARIANCE).sqrt(), validate_args=False).to_event(1)

    def _f(self, x: Tensor, weights: Tensor, variances: Tensor | None = None) -> Tensor:
        if x.shape[1:].numel() != len(self.x_mean):
            raise ValueError(f"This BayesianMLP has {len(self.x_mean)} features, but x has shape {tuple(x.shape)}.")
        x = ((x.reshape(len(x), -1) - self.x_mean) / self.x_sd).to(weights.dtype)
        return self.network(x, weights, variances).squeeze(-1).to(weights.dtype) * self.y_sd + self.y_mean

    def _likelihood(self, f: Tensor) -> Any:
        if self.task == "regression":
            return distributions.Normal(f, self.log_noise.exp() * self.y_sd, validate_args=False)
        family = distributions.Bernoulli if self.n_classes == 2 else distributions.Categorical
        return family(logits=f, validate_args=False)

    def _misfit(self, batch: Any) -> Tensor:
        """Return the expected negative log-likelihood per row, from one draw for each row."""
        x, y = batch[:2]
        f = self._f(x, self.loc, (2 * self.log_scale).exp())
        return -self._likelihood(f).log_prob(y.reshape(len(x)).to(f.dtype)).mean()

    def _checked(self, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        x = batch[0].flatten(1)
        y = batch[1].flatten()
        if x.shape[1] != len(self.x_mean) or len(y) != len(x):
            raise ValueError(
                f"This BayesianMLP takes {len(self.x_mean)} features and one target per row, but a batch has x of "
                f"shape {tuple(batch[0].shape)} and y of shape {tuple(batch[1].shape)}."
            )
        require_finite_rows(x)
        require_finite(y, "y", "Drop the rows without a target.")
        if self.task == "classification":
            strange = y[~torch.isin(y.double(), torch.arange(self.n_classes, device=y.device))]
            if len(strange):
                raise ValueError(
                    f"y must hold class numbers from 0 to {self.n_classes - 1}, but has {strange[0].item()}. "
                    "Pass n_classes=, or number the classes from 0."
                )
        return x, y
