"""LightningModules as users write them."""

import pyro
import torch
from lightning.pytorch import LightningModule
from pyro.infer import Trace_ELBO, autoguide

from tests.networks import mlp
from tests.pyro_models import Net, X, Y


class Steps:
    """Works with either Lightning package. ``split`` says how a batch holds x and y."""

    def split(self, batch):
        return batch

    def training_step(self, batch):
        return self.loss(*self.split(batch))

    def validation_step(self, batch):
        self.log("val_loss", self.loss(*self.split(batch)), batch_size=1)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class Elbo(Steps):
    def __init__(self):
        super().__init__()
        model = Net()
        self.loss = Trace_ELBO()(model, autoguide.AutoNormal(model))
        self.loss(X, Y)


class ElboModule(Elbo, LightningModule):
    pass


class ManualSVI(LightningModule):
    """Its guide is lazy, and Lightning's global_step stays 0."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.model = Net()
        self.guide = autoguide.AutoNormal(self.model)
        self.svi = pyro.infer.SVI(self.model, self.guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())

    def training_step(self, batch):
        self.svi.step(*batch)

    def configure_optimizers(self):
        return None


class DropoutModule(Steps, LightningModule):
    def __init__(self):
        super().__init__()
        self.network = mlp()

    def forward(self, x):
        return self.network(x)

    def loss(self, x, y):
        return (self(x)[:, 0] - y).square().mean()


class GPModule(Steps, LightningModule):
    def __init__(self, gp):
        super().__init__()
        self.gp = gp

    def loss(self, x, y):
        self.gp.set_data(x, y)
        return Trace_ELBO().differentiable_loss(self.gp.model, self.gp.guide)
