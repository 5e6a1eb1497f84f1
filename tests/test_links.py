"""f is the output before the link, whatever the likelihood or the network's last step."""

import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.posteriors import DrawFunction, Ensemble, LastLayerLaplace, MCDropout
from tests.networks import mlp, trained
from tests.problems import normal
from tests.pyro_models import X, Y, weights

SAMPLES = {"w": (torch.tensor([0.6, -0.3, 0, 0]) + 0.03 * normal(20, 4)).float()}
F = SAMPLES["w"] @ X.T
FIVE, GATE = torch.tensor(5.0), torch.tensor(0.2)
LIKELIHOODS = {
    "negative binomial": lambda f: dist.NegativeBinomial(FIVE, logits=f - FIVE.log()),
    "negative binomial, by its count": lambda f: dist.NegativeBinomial(f.exp(), probs=torch.tensor(0.5)),
    "gamma-Poisson": lambda f: dist.GammaPoisson(FIVE, FIVE / f.exp()),
    "gamma": lambda f: dist.Gamma(FIVE, FIVE / f.exp()),
    "inverse gamma": lambda f: dist.InverseGamma(FIVE, FIVE * f.exp()),
    "exponential": lambda f: dist.Exponential((-f).exp()),
    "Weibull": lambda f: dist.Weibull(f.exp(), FIVE),
    "half normal": lambda f: dist.HalfNormal(f.exp()),
    "log-normal": lambda f: dist.LogNormal(f, 1.0),
    "beta": lambda f: dist.Beta(FIVE * f.sigmoid(), FIVE * (-f).sigmoid()),
    "affine beta": lambda f: dist.AffineBeta(FIVE * f.sigmoid(), FIVE * (-f).sigmoid(), 1.0, 2.0),
    "beta-binomial": lambda f: dist.BetaBinomial(FIVE * f.sigmoid(), FIVE * (-f).sigmoid(), 10),
    "geometric": lambda f: dist.Geometric(logits=f),
    "relaxed Bernoulli": lambda f: dist.RelaxedBernoulli(GATE, logits=f),
    "zero-inflated Poisson": lambda f: dist.ZeroInflatedPoisson(f.exp(), gate=GATE),
    "zero-inflated negative binomial": lambda f: dist.ZeroInflatedNegativeBinomial(
        FIVE, logits=f - FIVE.log(), gate=GATE
    ),
    "ordinal": lambda f: dist.OrderedLogistic(f, torch.tensor([-1.0, 0, 1])),
    "Gumbel": lambda f: dist.Gumbel(f, 1.0),
    "asymmetric Laplace": lambda f: dist.AsymmetricLaplace(f, 1.0, 2.0),
    "transformed normal": lambda f: dist.TransformedDistribution(dist.Normal(f, 0.3), [dist.transforms.ExpTransform()]),
}


def model_with(likelihood):
    def model(x, y=None):
        f = pyro.deterministic("f", x @ weights())
        with pyro.plate("rows", len(x)):
            pyro.sample("y", likelihood(f), obs=y)
        return f

    return model


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_each_likelihood_gives_its_predictor(name):
    assert_close(rt.draw(model_with(LIKELIHOODS[name]), X, samples=SAMPLES), F, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", [dist.Dirichlet, lambda a: dist.RelaxedOneHotCategorical(GATE, logits=a.log())])
def test_proportions_are_centred_like_classes(family):
    draws = rt.draw(model_with(lambda f: family(torch.stack([f, 0 * f], -1).exp())), X, samples=SAMPLES)
    assert_close(draws, torch.stack([F, -F], 2) / 2, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda f: dist.Uniform(f - 1, f + 1),
        lambda f: dist.Kumaraswamy(f.exp(), FIVE),
        lambda f: dist.TransformedDistribution(dist.Normal(0 * f, 1.0), [dist.transforms.AffineTransform(f, 1.0)]),
    ],
)
def test_any_other_asks_for_a_site(likelihood):
    with pytest.raises(ValueError, match=r'site="f".*site="_RETURN"'):
        rt.draw(model_with(likelihood), X, samples=SAMPLES)
    for site in ("f", "_RETURN"):
        assert_close(rt.draw(model_with(likelihood), X, samples=SAMPLES, site=site), F)


class Then(nn.Module):
    def __init__(self, network, step):
        super().__init__()
        self.network, self.step = network, step

    def forward(self, x):
        return self.step(self.network(x))


@pytest.mark.parametrize("logits", [None, True])
@pytest.mark.parametrize("wrap", [MCDropout, lambda net, **options: Ensemble([net, net], **options)])
@pytest.mark.parametrize(
    ("link", "centred"),
    [(nn.Softmax(1), True), (lambda f: f.log_softmax(-1), True), (nn.Sigmoid(), False), (torch.sigmoid, False)],
)
def test_a_final_softmax_or_sigmoid_is_undone(wrap, link, centred, logits):
    network = Then(mlp(3), lambda f: 40 * f)  # so that the probabilities round to 0 and 1
    assert_close(rt.draw(wrap(Then(network, link), logits=logits), X), rt.draw(wrap(network, logits=centred), X))


def test_a_sigmoid_inside_the_network_or_one_that_is_wanted_stays():
    network = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid(), nn.Linear(1, 8), nn.Dropout(), nn.Linear(8, 1))
    assert rt.draw(MCDropout(network), X).equal(rt.draw(MCDropout(network, logits=False), X))
    assert_close(
        rt.draw(MCDropout(Then(network, torch.sigmoid), logits=False), X), rt.draw(MCDropout(network), X).sigmoid()
    )


def test_a_function_that_gives_probabilities_as_logits_is_refused():
    def chances(x):
        return (SAMPLES["w"] @ x.T)[..., None].mul(torch.tensor([1.0, -1])).softmax(2)

    with pytest.raises(ValueError, match="Take their log"):
        rt.explain(DrawFunction(chances, logits=True), X)
    assert rt.explain(DrawFunction(lambda x: chances(x).log(), logits=True), X).nonlinear == ()


def test_laplace_keeps_independent_labels_apart():
    network, labels = nn.Linear(4, 2), (X[:, :2] > 0).float()
    alone = nn.Linear(4, 1)
    alone.load_state_dict({name: value[:1] for name, value in network.state_dict().items()})
    expected = rt.explain(LastLayerLaplace(alone, X, None, "classification", prior_precision=1), X, method="paper")
    for net, y in ((network, labels), (Then(network, torch.sigmoid), None)):
        result = rt.explain(LastLayerLaplace(net, X, y, "classification", prior_precision=1), X, method="paper")
        assert_close((result.effect_size[0], result.effect_sd[0]), (expected.effect_size, expected.effect_sd))


def test_laplace_takes_a_rescaled_head_and_a_mean_beside_a_variance():
    network = trained(mlp())
    plain = rt.explain(LastLayerLaplace(network, X, Y), X, method="paper")
    scaled = rt.explain(LastLayerLaplace(Then(network, lambda f: 50 * f + 300), X, 50 * Y + 300), X, method="paper")
    assert_close(scaled.effect_sd / 50, plain.effect_sd, atol=0, rtol=1e-3)

    both = nn.Sequential(*network[:-1], nn.Linear(32, 2))
    with torch.no_grad():
        both[-1].weight[0], both[-1].bias[0] = network[-1].weight[0], network[-1].bias[0]
    with pytest.raises(ValueError, match="output="):
        LastLayerLaplace(both, X, Y)
    for net, output in ((both, 0), (Then(both, lambda f: (f[:, 0], f[:, 1].exp())), 0), (both, lambda f: f[:, :1])):
        assert_close(
            rt.explain(LastLayerLaplace(net, X, Y, output=output), X, method="paper").kld,
            plain.kld,
            rtol=1e-3,
            atol=1e-5,
        )


def test_laplace_refuses_reordered_columns():
    table = pd.DataFrame(X.numpy(), columns=list("abcd"))
    posterior = LastLayerLaplace(trained(mlp()), table, Y)
    with pytest.raises(ValueError, match=r"another order.*\['a', 'b', 'c', 'd'\]"):
        rt.explain(posterior, table[list("dcba")])
    assert rt.explain(posterior, table).top(1) == ["a"]


@pytest.mark.parametrize("wrap", [MCDropout, lambda network: LastLayerLaplace(network, X, Y)])
def test_a_compiled_network_gives_the_result_of_the_plain_one(wrap):
    network = trained(mlp())
    expected = rt.explain(wrap(network), X).kld
    compiled = torch.compile(network, backend="eager")
    compiled.eval()(X)
    assert_close(rt.explain(wrap(compiled), X).kld, expected)
    network.compile(backend="eager")
    assert_close(rt.explain(wrap(network), X).kld, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_scripted_members_are_evaluated_in_eval_mode_and_left_training():
    members = [trained(mlp()) for _ in range(2)]
    scripted = [torch.jit.script(member) for member in members]
    assert_close(rt.draw(Ensemble(scripted), X), rt.draw(Ensemble(members), X))
    assert all(part.training for part in scripted[0].modules())
