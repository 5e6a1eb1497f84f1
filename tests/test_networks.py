"""Dropout, ensembles and the last-layer Laplace approximation."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.posteriors import Ensemble, LastLayerLaplace, MCDropout, laplace_curvature
from tests.networks import mlp, trained
from tests.problems import normal
from tests.pyro_models import X, Y
from tests.training import loader

CLASSES = torch.bucketize(Y, torch.tensor([-1.0, 1.0]))


class Lambda(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize("layer", [nn.Dropout(0.3, inplace=True), nn.AlphaDropout(0.3), nn.Dropout1d(0.3)])
def test_dropout_draws_have_the_distribution_of_training(layer):
    network, x = nn.Sequential(layer, nn.Flatten(), nn.Linear(4, 1)), X[:6].reshape(6, 2, 2)
    draws = rt.draw(MCDropout(network), x, n_draws=5000)
    with torch.no_grad():
        usual = network(x.repeat(5000, 1, 1)).reshape(5000, 6)
    assert ((draws.mean(0) - usual.mean(0)).abs() < 0.1 * usual.std(0)).all()
    assert_close(draws.std(0), usual.std(0), rtol=0.06, atol=0)


@pytest.mark.parametrize(
    "network",
    [
        Lambda(lambda m, x: m.drop(x)[:, 0] - m.drop(x)[:, 0], drop=nn.Dropout()),
        Lambda(
            lambda m, x: m.drop(m.rnn(x[:, :, None])[0])[:, -1].sum(1),
            drop=nn.Dropout(),
            rnn=nn.GRU(1, 8, batch_first=True),
        ),
        Lambda(
            lambda m, x: m.rnn(m.drop(x)[:, :, None])[0][:, -1, 0],
            drop=nn.Dropout(),
            rnn=nn.LSTM(1, 8, batch_first=True),
        ),
        Lambda(
            lambda m, x: m.layer(x.reshape(-1, 2, 2)).sum(1)[:, 0],
            layer=nn.TransformerEncoderLayer(2, 2, 8, 0.3, batch_first=True, norm_first=True),
        ),
        Lambda(
            lambda m, x: m.layer(x.reshape(-1, 2, 2).transpose(0, 1)).sum(0)[:, 0],
            layer=nn.TransformerEncoderLayer(2, 2, 8, 0.3, norm_first=True),
        ),
    ],
    ids=["one layer twice", "after a GRU", "before an LSTM", "transformer", "rows second"],
)
def test_masks_are_shared_by_rows_in_any_architecture(network):
    draws = rt.draw(MCDropout(network), torch.cat([X[:5], X[:5]]), n_draws=30, batch_size=3)
    assert_close(draws[:, :5], draws[:, 5:])
    assert (draws.std(0) > 1e-4).all()


def test_unusable_networks_are_refused():
    with pytest.raises(ValueError, match=r"no nn\.Dropout module.*LastLayerLaplace"):
        MCDropout(mlp(dropout=0))
    always_on = Lambda(lambda m, x: nn.functional.dropout(m.drop(x)).sum(1), drop=nn.Dropout())
    with pytest.raises(ValueError, match=r"F\.dropout"):
        rt.explain(MCDropout(always_on), X)
    with pytest.raises(ValueError, match="at least two members"):
        Ensemble([mlp()])
    with pytest.raises(ValueError, match="point estimate"):
        rt.explain(Ensemble([mlp()] * 3), X)
    with pytest.raises(ValueError, match=r"output of an nn\.Linear"):
        LastLayerLaplace(nn.Sequential(mlp(), nn.Tanh()), 5 * X, Y)
    with pytest.raises(ValueError, match="likelihood='classification'"):
        LastLayerLaplace(mlp(3), X, CLASSES)
    with pytest.raises(ValueError, match=r"MCDropout, Ensemble or LastLayerLaplace"):
        rt.explain(mlp(), X)


def test_output_picks_from_a_tuple():
    members = [Lambda(lambda m, x: (x, m.net(x)), net=mlp(3).eval()) for _ in range(3)]
    with pytest.raises(ValueError, match=r"returns a tuple.*output="):
        rt.draw(Ensemble(members), X)
    logits = torch.stack([member.net(X) for member in members])
    assert_close(rt.draw(Ensemble(members, output=1, logits=True), X), logits - logits.mean(2, keepdim=True))


def test_five_members_find_a_product_among_thirty_features():
    x = normal(600, 30).float()
    y = x[:, 0] * x[:, 1] + x[:, 2] + 0.3 * normal(600, seed=1).float()
    result = rt.explain(Ensemble(trained(mlp(inputs=30), x, y, 150) for _ in range(5)), x)
    assert (set(result.top(3)), result.n_draws) == ({"x0", "x1", "x2"}, 5)


def autograd_laplace(network, loss, precision):
    """Return the effects' sd from the Hessian that autograd gives, which is the Gauss-Newton matrix here."""
    with torch.no_grad():
        features = nn.functional.pad(network.eval()[:-1](X), (0, 1), value=1).double()
        weights = torch.cat([network[-1].weight, network[-1].bias[:, None]], 1).double()
    hessian = torch.autograd.functional.hessian(lambda w: loss(features @ w.view_as(weights).T), weights.flatten())
    covariance = (hessian + precision * torch.eye(len(hessian))).inverse()
    outputs = len(weights)
    centre = torch.eye(outputs).double() - (outputs > 1) / outputs
    to_effects = torch.kron(centre, (torch.linalg.pinv(X.double()) @ features).contiguous())
    sd = (to_effects @ covariance @ to_effects.T).diagonal().sqrt().reshape(outputs, 4).squeeze(0)
    return (to_effects @ weights.flatten()).view_as(sd), sd


@pytest.mark.parametrize("task", ["regression", "binary", "classes"])
def test_laplace_matches_autograd(task):
    y = {"regression": Y, "binary": (Y > 0).float(), "classes": CLASSES}[task]
    network = trained(mlp(3 if task == "classes" else 1), y=y, steps=20).eval()
    variance = (network(X)[:, 0] - y).square().mean().item()
    loss = {
        "regression": lambda f: (f[:, 0] - y).square().sum() / (2 * variance),
        "binary": lambda f: nn.functional.binary_cross_entropy_with_logits(f[:, 0], y.double(), reduction="sum"),
        "classes": lambda f: nn.functional.cross_entropy(f, y, reduction="sum"),
    }[task]
    likelihood = "regression" if task == "regression" else "classification"
    for data in ((X, y), (loader(X, y, drop_last=True, batch_size=7), None)):
        result = rt.explain(LastLayerLaplace(network, *data, likelihood, prior_precision=2.0), X, method="paper")
        assert_close((result.effect_size, result.effect_sd), autograd_laplace(network, loss, 2.0), rtol=1e-4, atol=1e-6)


def test_the_kronecker_form_is_exact_when_every_row_has_the_same_probabilities(monkeypatch):
    network = mlp(3)
    network[-1].weight.data *= 1e-3
    dense = rt.explain(LastLayerLaplace(network, X, None, "classification", prior_precision=1.0), X, method="paper")
    monkeypatch.setattr(laplace_curvature, "_DENSE_WEIGHTS", 0)
    factored = LastLayerLaplace(network, X, None, "classification", prior_precision=1.0)
    assert_close(rt.explain(factored, X, method="paper").effect_sd, dense.effect_sd, rtol=1e-3, atol=0)
    assert_close(
        rt.rate(rt.draw(factored, X, n_draws=4000), X, method="paper").effect_sd, dense.effect_sd, rtol=0.05, atol=0
    )


def test_the_default_prior_maximises_the_marginal_likelihood():
    curvature, weights = normal(30).exp() * 5, normal(30, seed=1)
    chosen = (laplace_curvature._posterior_sd(curvature, weights, None) ** -2 - curvature)[0]
    grid = chosen * torch.tensor([0.95, 1, 1.05])
    evidence = 30 * grid.log() - grid * weights.square().sum() - (curvature + grid[:, None]).log().sum(1)
    assert evidence.argmax() == 1


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_a_torchvision_classifier_needs_no_retraining(name):
    torchvision = pytest.importorskip("torchvision")
    network, images = torchvision.models.get_model(name, num_classes=5), normal(40, 3, 32, 32).float()
    torch.optim.swa_utils.update_bn([images], network)
    posterior = LastLayerLaplace(network, images, likelihood="classification")
    result = rt.explain(posterior, images, patch=8)
    assert (result.per_output.shape, result.importance_map(2).shape) == ((5, 16), (32, 32))
    with torch.no_grad():
        logits = network.eval()(images).double()
        moments = posterior.moments(0, images)(images)
    assert_close(moments.mean.T, logits - logits.mean(1, keepdim=True))


def test_a_convolutional_network_points_at_the_square_that_decides():
    images = normal(500, 1, 8, 8).float()
    labels = (images[:, 0, 2:4, 4:6].sum((1, 2)) > 0).long()
    network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(144, 2))
    trained(network, images, labels, 40)
    for posterior in (MCDropout(network, logits=True), LastLayerLaplace(network, images, labels, "classification")):
        assert set(rt.explain(posterior, images, patch=1).top(4)) == {"r2c4", "r2c5", "r3c4", "r3c5"}
