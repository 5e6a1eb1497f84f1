"""Train your own Pyro network with Lightning, and watch its ranking of the inputs settle."""

import lightning
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.nn import PyroModule, PyroSample
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rate_torch.callbacks import RATECallback


class Network(PyroModule):
    def __init__(self, n_features: int, n_rows: int) -> None:
        super().__init__()
        self.n_rows = n_rows
        self.hidden, self.head = PyroModule[nn.Linear](n_features, 16), PyroModule[nn.Linear](16, 1)
        for layer in (self.hidden, self.head):
            layer.weight = PyroSample(dist.Normal(0.0, 1.0).expand(layer.weight.shape).to_event(2))

    def forward(self, x: torch.Tensor, y: torch.Tensor | None = None) -> None:
        f = self.head(nn.functional.silu(self.hidden(x))).squeeze(-1)
        with pyro.plate("rows", self.n_rows, subsample=x):
            pyro.sample("y", dist.Normal(f, 0.3), obs=y)


class Regression(lightning.LightningModule):
    def __init__(self, x: torch.Tensor, y: torch.Tensor) -> None:
        super().__init__()
        network = Network(x.shape[1], len(x))
        self.loss = Trace_ELBO()(network, AutoNormal(network, init_scale=0.01))
        self.loss(x, y)  # makes the guide's parameters, before the optimiser asks for them

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.loss(*batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


lightning.seed_everything(0)
X = torch.randn(1000, 8)
y = X[:, 0] + X[:, 1] ** 2 + X[:, 2] * X[:, 3] + 0.3 * torch.randn(1000)

callback = RATECallback(every_n_epochs=5)
trainer = lightning.Trainer(max_epochs=60, callbacks=[callback], log_every_n_steps=10)
trainer.fit(Regression(X, y), DataLoader(TensorDataset(X, y), batch_size=100, shuffle=True))

print(callback.result)
callback.plot_history().figure.savefig("history.png")
