"""A Bayesian multilayer perceptron in Pyro, trained by Lightning."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import pyro
import torch
from pyro import distributions
from torch import Tensor

from rate_torch._base.checks import require_count, require_finite, require_level
from rate_torch._base.isolation import seeded
from rate_torch.api.finder import finder
from rate_torch.engine.explainer import Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.engine.sharing import Share
from rate_torch.inputs.features import Naming
from rate_torch.inputs.sources import Data
from rate_torch.inputs.trainer import training_rows
from rate_torch.linalg.source import require_finite_rows
from rate_torch.models.bnn.either_package import AnyLightningModule
from rate_torch.models.bnn.encoding import QuantileBins
from rate_torch.models.bnn.network import BETAS, MeanFieldNetwork, cosine_decay, phased_in, training_summary
from rate_torch.models.bnn.posterior import UNTRAINED, NetworkWeights
from rate_torch.models.prediction import Prediction, mixture_interval
from rate_torch.posteriors import UntrainedError
from rate_torch.posteriors.base import Posterior

T = TypeVar("T")

#: The KL term is phased in over half of the run, but over at least and at most so many steps.
_WARM_UP_STEPS = (150, 700)

_BATCH_ROWS = 10_000

#: The most values of training rows to take the bins from.
_MEASURED_CELLS = 2**24


class BayesianMLP(MeanFieldNetwork, AnyLightningModule):
    """A Bayesian neural network with a mean-field Gaussian posterior.

    It encodes each input on the quantiles of the training set, and standardises a regression target, so the data needs
    no scaling and an outlier does little harm. Each input and unit has a prior scale of its own, which is learned
    (automatic relevance determination). Batches are pairs (x, y). A class is a number from 0 to ``n_classes`` − 1.

    ``model`` and ``guide`` are ordinary Pyro functions. They keep nothing in Pyro's parameter store.

    Args:
        n_features: The number of inputs.
        task: ``"regression"`` or ``"classification"``.
        n_classes: For classification. With two classes, f is the log odds of class 1.
        hidden: The width of each hidden layer.
        learning_rate: Adam's at the start. It falls to zero along a cosine if the run's length is known.
        columns: The positions of the only inputs to read, such as those from :func:`screen`. By default all.
    """

    def __init__(
        self,
        n_features: int,
        task: Literal["regression", "classification"] = "regression",
        *,
        n_classes: int = 2,
        hidden: Sequence[int] = (64, 64),
        learning_rate: float = 0.01,
        columns: Sequence[int] | None = None,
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
        columns = None if columns is None else [int(j) for j in columns]
        if columns is not None and not (columns and 0 <= min(columns) <= max(columns) < n_features):
            raise ValueError(f"columns must hold positions from 0 to {n_features - 1}, and at least one.")
        settings = {"n_features": n_features, "task": task, "n_classes": n_classes, "hidden": hidden}
        self.save_hyperparameters({**settings, "learning_rate": float(learning_rate), "columns": columns})
        self.learning_rate = float(learning_rate)
        self._warm_up = _WARM_UP_STEPS[1]
        self.build(n_features, task, n_classes, hidden, columns)

    def model(self, x: Tensor, y: Tensor | None = None) -> None:
        prior = distributions.Normal(0.0, self.prior_variances().detach().sqrt(), validate_args=False)
        weights = pyro.sample("weights", prior.to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", self.likelihood(self.f(self.encoded(x), weights), distributions), obs=y)

    def guide(self, x: Tensor, y: Tensor | None = None) -> None:
        if not self.n_train:
            raise UntrainedError(UNTRAINED)
        pyro.sample("weights", distributions.Normal(self.loc, self.log_scale.exp(), validate_args=False).to_event(1))

    def own_posterior(self) -> Posterior | None:
        """Return what ``explain`` uses in place of ``model`` and ``guide``, unless a subclass has changed those.

        A network of format 1 keeps them too, so that a seed gives the draws that it gave.
        """
        is_unchanged = all(getattr(type(self), name) is getattr(BayesianMLP, name) for name in ("model", "guide"))
        return NetworkWeights(self) if is_unchanged and isinstance(self.encoding, QuantileBins) else None

    def predict(self, X: Data, *, n_draws: int = 256, seed: int = 0) -> Tensor:
        """Return the posterior mean at each row of X.

        That is of y for regression, and of the probability of class 1 for two classes. With more classes it is
        of each one's probability, shape (n, n_classes).
        """
        return torch.cat(self._summaries(lambda draws: draws.mean(0), X, n_draws, seed))

    def predict_interval(self, X: Data, *, level: float = 0.95, n_draws: int = 256, seed: int = 0) -> Prediction:
        """Return :meth:`predict` with a central interval. For regression it is for a new y, noise included."""
        require_level(level)

        def interval(draws: Tensor) -> Prediction:
            if self.task == "regression":
                return mixture_interval(draws, (self.log_noise.exp() * self.y_sd).detach().to(draws), level)
            return Prediction(draws.mean(0), *draws.quantile(draws.new_tensor([1 - level, 1 + level]) / 2, 0))

        return Prediction(*map(torch.cat, zip(*self._summaries(interval, X, n_draws, seed), strict=True)))

    def _summaries(self, summary: Callable[[Tensor], T], X: Data, n_draws: int, seed: int) -> list[T]:
        """Summarise one set of draws of the expected y, or of the class probabilities, in each batch of rows."""
        with explaining(finder(self, X, None), Naming(), Sampling(n_draws, seed), Processes()) as explainer:
            return [summary(self.expected(explainer.draws(x))) for x in explainer.rows.batches(_BATCH_ROWS)]

    def predict_step(self, batch: Any) -> Prediction:
        return self.predict_interval(batch if isinstance(batch, Tensor) else batch[0])

    def on_train_start(self) -> None:
        """Measure the training set, unless earlier training already did."""
        if self.n_train:
            return
        size = max(_MEASURED_CELLS // len(self.x_mean), 256)
        with seeded(0):
            rows = training_rows(self.trainer)
            batches = (self._checked(batch) for batch in rows.with_targets(_BATCH_ROWS, None, 1))
            summary = training_summary(batches)
            sample, _ = Share(rows, 0, rows.count).sample(size, rows.example(), Processes())
        self.measure(sample.flatten(1), summary)

    def training_step(self, batch: Any) -> Tensor:
        """Return the negative ELBO per row, with the KL term phased in."""
        misfit = self._misfit(batch)
        divergence = self.divergence() / self.n_train
        self.log(
            "train_loss", misfit + divergence, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(batch[1])
        )
        return misfit + phased_in(self.global_step, self._warm_up) * divergence

    def validation_step(self, batch: Any) -> None:
        if self.n_train:  # the sanity check comes before the training set is measured
            self.log("val_loss", self._misfit(batch), prog_bar=True, sync_dist=True, batch_size=len(batch[1]))

    def test_step(self, batch: Any) -> None:
        self.log("test_loss", self._misfit(batch), sync_dist=True, batch_size=len(batch[1]))

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches
        steps = steps if steps > 0 else math.inf
        self._warm_up = int(min(max(steps / 2, _WARM_UP_STEPS[0]), _WARM_UP_STEPS[1]))
        groups: list[dict[str, Any]] = [
            {"params": [p for p, _ in members], "lr": factor * self.learning_rate}
            for factor, members in itertools.groupby(self.rate_factors().items(), lambda item: item[1])
        ]
        # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        optimizer = torch.optim.Adam(groups, betas=BETAS, fused=not self.trainer.gradient_clip_val)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: cosine_decay(t, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _misfit(self, batch: Any) -> Tensor:
        return self.misfits(self.encoded(batch[0]), batch[1]).mean()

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
