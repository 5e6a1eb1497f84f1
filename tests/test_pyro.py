"""Drawing f from Pyro models, against the same arithmetic done by hand."""

import functools

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, Trace_ELBO, autoguide
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.posteriors import PyroModel, UntrainedError
from tests.problems import normal
from tests.pyro_models import Net, X, Y, fitted, linear_guide, linear_model, weights

W = (torch.tensor([2.0, -1.0, 0.0, 0.0]) + 0.1 * normal(30, 4, seed=2)).float()
SAMPLES, EXPECTED = {"w": W}, W @ X.T


def with_likelihood(make):
    def model(x, y=None):
        f = x @ weights()
        with pyro.plate("rows", len(x)):
            pyro.sample("y", make(f), obs=y)

    return model


def three(f):
    return torch.stack([f, 0 * f + 1, 5 * f], -1)


@pytest.mark.parametrize(
    "make",
    [
        lambda f: dist.Normal(f, 3.0),
        lambda f: dist.StudentT(1.0, f, 3.0),
        lambda f: dist.LogNormal(f, 3.0),
        lambda f: dist.Normal(f, 3.0).mask(False),
        lambda f: dist.Normal(f[:, None], 3.0).to_event(1),
        lambda f: dist.Bernoulli(logits=f),
        lambda f: dist.Bernoulli(probs=f.sigmoid()),
        lambda f: dist.Poisson(f.exp()),
    ],
)
def test_f_is_the_output_before_link_and_noise(make):
    assert_close(rt.draw(with_likelihood(make), X, samples=SAMPLES), EXPECTED, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda f: dist.Categorical(logits=three(f)),
        lambda f: dist.Categorical(probs=three(f).softmax(-1)),
        lambda f: dist.OneHotCategorical(logits=three(f)),
    ],
)
def test_class_logits_are_centred(make):
    expected = three(EXPECTED) - three(EXPECTED).mean(2, keepdim=True)
    assert_close(rt.draw(with_likelihood(make), X, samples=SAMPLES), expected, atol=1e-4, rtol=1e-4)
    assert rt.explain(with_likelihood(make), X, samples=SAMPLES).per_output.shape == (3, 4)


def test_noise_comes_from_the_likelihood():
    noise = rt.draw(with_likelihood(lambda f: dist.Normal(f, 3.0)), X, samples=SAMPLES, noise=True) - EXPECTED
    assert 2.8 < noise.std(0).mean() < 3.2
    labels = rt.draw(with_likelihood(lambda f: dist.Categorical(logits=three(f))), X, samples=SAMPLES, noise=True)
    assert (labels.shape, labels.unique().tolist()) == ((30, 80), [0, 1, 2])


def fixed_plate(x, y=None):
    f = x @ weights()
    with pyro.plate("rows", 50):
        pyro.sample("y", dist.Normal(f, 1.0), obs=y)


def subsampling_plate(x, y=None):
    w = weights()
    with pyro.plate("rows", 80, subsample_size=16) as index:
        pyro.sample("y", dist.Normal(x[index] @ w, 1.0), obs=None if y is None else y[index])


def scaling_plate(x, y=None):
    f = x @ weights()
    with pyro.plate("rows", 30, subsample_size=len(x)):
        pyro.sample("y", dist.Normal(f, 1.0), obs=y)


def plate_given_its_rows(x, y=None):
    f = x @ weights()
    with pyro.plate("rows", 1000, subsample=x):
        pyro.sample("y", dist.Normal(f, 1.0), obs=y)


def needs_y(x, y):
    f = x @ weights()
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Normal(f, 1.0), obs=y.float())


def no_plate(x, y=None):
    pyro.sample("y", dist.Normal((x @ weights()[:, None]).squeeze(), 1.0).to_event(1), obs=y)


def with_extras(x, y=None):
    f = pyro.deterministic("f", x @ weights())
    pyro.factor("penalty", -f.square().sum())
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(f, 1.0), obs=torch.zeros(len(x)), obs_mask=x[:, 0] > 0)


def only_returns(x, y=None):
    return x @ weights()


def branches_on_data(x, y=None):
    w = weights()
    f = x @ w if w.sum() > -100 else x[:, 0]
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(f, 1.0), obs=y)


def changes_its_input(x, y=None):
    linear_model(x.mul_(2) / 2, y)


@pytest.mark.parametrize("batch_size", [None, 79, 1])
@pytest.mark.parametrize(
    "model",
    [
        fixed_plate,
        subsampling_plate,
        scaling_plate,
        plate_given_its_rows,
        needs_y,
        no_plate,
        with_extras,
        only_returns,
        branches_on_data,
        changes_its_input,
        poutine.scale(linear_model, scale=0.1),
        functools.partial(needs_y),
    ],
)
def test_however_the_model_is_written(model, batch_size):
    rows = 80 if batch_size != 1 else 3
    assert_close(rt.draw(model, X[:rows].double().numpy(), samples=SAMPLES, batch_size=batch_size), EXPECTED[:, :rows])


def two_heads(x, y=None):
    f = x @ weights()
    with pyro.plate("rows", len(x)):
        pyro.sample("first", dist.Categorical(logits=three(f)))
        pyro.sample("second", dist.Normal(2 * f, 1.0))


def test_site_chooses_among_likelihoods():
    with pytest.raises(ValueError, match=r"\['first', 'second'\].*site="):
        rt.explain(two_heads, X, samples=SAMPLES)
    assert_close(rt.draw(two_heads, X, samples=SAMPLES, site="second"), 2 * EXPECTED)
    assert_close(rt.draw(with_extras, X, samples=SAMPLES, site="f"), EXPECTED)
    returns_pair = PyroModel(lambda x: (x, x @ weights()), samples=SAMPLES, output=1)
    assert_close(rt.draw(returns_pair, X), EXPECTED)
    with pytest.raises(ValueError, match="no likelihood or deterministic site 'third'"):
        rt.draw(two_heads, X, samples=SAMPLES, site="third")


def with_bias(x, y=None):
    return x @ weights() + pyro.sample("b", dist.Normal(0.0, 1.0))


def per_row_latent(x, y=None):
    f = x @ weights()
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(f + 1e-3 * pyro.sample("z", dist.Normal(0.0, 1.0)), 1.0), obs=y)


def other_input(x, offset):
    return x @ weights() * (1 + offset)


@pytest.mark.parametrize(
    ("model", "samples", "cause"),
    [
        (with_bias, SAMPLES, r"no value for the model's sites \['b'\].*prior"),
        (linear_model, {"net.w": W}, r"no value for the model's sites \['w'\]"),
        (linear_model, {"w": W.reshape(2, 15, 4)}, "group_by_chain"),
        (linear_model, {"w": W, "b": W[:5]}, "one row per draw"),
        (linear_model, {"w": W[:1]}, "at least two"),
        (linear_model, {"w": W * torch.inf}, "finite|could not be run"),
        (per_row_latent, {"w": W, "z": EXPECTED}, r"\['z'\] have a value for each row"),
        (with_likelihood(lambda f: dist.Normal(f[:, None], 1.0)), SAMPLES, r"squeeze\(-1\)"),
        (with_likelihood(lambda f: dist.Bernoulli((30 * f).sigmoid())), SAMPLES, "logits="),
        (lambda x: linear_model(X), SAMPLES, "ignores its argument"),
        (lambda x: linear_model(x - x.mean(0)), SAMPLES, "batch statistics"),
        (other_input, SAMPLES, "argument besides x"),
        (lambda x: linear_model(x[:, :3]), SAMPLES, "could not be run"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(model, samples, cause):
    with pytest.raises(ValueError, match=cause):
        rt.explain(model, X, samples=samples)


def test_stored_samples_are_thinned_and_never_repeated():
    assert_close(rt.draw(linear_model, X, samples=SAMPLES, n_draws=10), EXPECTED[::3])
    assert rt.explain(linear_model, X, samples=SAMPLES, n_draws=1000).n_draws == 30


def test_nuts_samples_recover_the_known_posterior():
    mcmc = MCMC(NUTS(linear_model), num_samples=150, warmup_steps=80, disable_progbar=True)
    mcmc.run(X, Y)
    covariance = (X.T @ X / 0.09 + torch.eye(4) / 4).inverse().double()
    result = rt.explain(linear_model, X, samples=mcmc.get_samples(), method="paper")
    assert_close(result.effect_size, covariance @ (X.T @ Y / 0.09).double(), atol=0.02, rtol=0)
    assert_close(result.effect_sd, covariance.diagonal().sqrt(), atol=0, rtol=0.3)


GUIDES = [
    autoguide.AutoNormal,
    autoguide.AutoDiagonalNormal,
    autoguide.AutoMultivariateNormal,
    autoguide.AutoLowRankMultivariateNormal,
    autoguide.AutoIAFNormal,
    autoguide.AutoStructured,
    autoguide.AutoGaussian,
    autoguide.AutoNormalMessenger,
    autoguide.AutoHierarchicalNormalMessenger,
    autoguide.AutoRegressiveMessenger,
]


@pytest.mark.parametrize("family", GUIDES)
def test_every_guide_family_gives_its_own_distribution(family):
    model = Net()
    guide = fitted(model, family(model))
    names = [name for name, _ in guide.named_parameters()]
    draws = rt.draw(model, X, guide=guide, n_draws=300)
    assert [name for name, _ in guide.named_parameters()] == names
    assert rt.explain(model, X, guide=guide, n_draws=50).top(2) == ["x0", "x1"]
    model.eval()
    with torch.no_grad():
        latents = [guide(X, Y) for _ in range(300)]
        slow = torch.stack([model.norm(X) @ z["linear.weight"].flatten() + z["linear.bias"].sum() for z in latents])
    assert ((draws.mean(0) - slow.mean(0)).abs() < 0.4 * slow.std(0)).all()
    assert_close(draws.std(0), slow.std(0), rtol=0.3, atol=0)


@pytest.mark.parametrize("family", GUIDES)
def test_a_guide_that_was_never_called_is_refused_and_left_alone(family):
    model = Net()
    guide = family(model)
    with pytest.raises(UntrainedError, match="never been called"):
        rt.explain(model, X, guide=guide)
    assert not list(guide.parameters())


@pytest.mark.parametrize("family", [*GUIDES[:4], autoguide.AutoNormalMessenger])
def test_a_guide_that_was_called_but_not_trained_is_refused(family):
    model = Net()
    guide = family(model)
    guide(X, Y)
    with pytest.raises(UntrainedError, match="initial value"):
        rt.explain(model, X, guide=guide)


def test_a_hand_written_guide_needs_its_stored_parameters():
    with pytest.raises(UntrainedError, match="not in Pyro's parameter store"):
        rt.explain(linear_model, X, guide=linear_guide)
    assert not pyro.get_param_store().keys()
    result = rt.explain(linear_model, X, guide=fitted(linear_model, linear_guide), n_draws=2000, method="paper")
    assert_close(result.effect_size.float(), pyro.param("loc").detach(), atol=0.02, rtol=0)
    assert_close(result.effect_sd.float(), pyro.param("scale").detach(), atol=0, rtol=0.1)


def test_a_point_guide_is_refused():
    with pytest.raises(ValueError, match="point estimate"):
        rt.explain(linear_model, X, guide=fitted(linear_model, autoguide.AutoDelta(linear_model)))


def test_another_model_with_the_same_names_does_not_leak_in():
    first = fitted(linear_model, autoguide.AutoNormal(linear_model))
    before = rt.draw(linear_model, X, guide=first)
    pyro.clear_param_store()
    second = fitted(linear_model, autoguide.AutoNormal(linear_model), y=X[:, 3])
    assert rt.draw(linear_model, X, guide=first).equal(before)
    assert pyro.param("AutoNormal.locs.w").equal(second.locs.w)


@pytest.mark.parametrize("local", [False, True])
def test_an_elbo_module_is_found(local):
    with pyro.settings.context(module_local_params=local):
        model = Net()
        loss = Trace_ELBO()(model, autoguide.AutoNormal(model))
        loss(X, Y)
        optimizer = torch.optim.Adam(loss.parameters(), 0.05)
        for _ in range(60):
            optimizer.zero_grad()
            loss(X, Y).backward()
            optimizer.step()
        assert rt.explain(loss, X).top(2) == ["x0", "x1"]


def test_a_model_converted_to_float64_and_reached_through_a_closure():
    model = Net().double()
    samples = {"linear.weight": W[:, None].double(), "linear.bias": W[:, :1].double() * 0}
    draws = rt.draw(lambda x: model(x), X, samples=samples)
    assert_close(draws, EXPECTED.double(), atol=1e-4, rtol=1e-4)  # BatchNorm was in eval mode
    assert model.training
    assert model.norm.num_batches_tracked == 0


def test_a_model_without_guide_or_samples_says_what_to_pass():
    for model in (linear_model, Net()):
        with pytest.raises(ValueError, match="guide= or samples="):
            rt.explain(model, X)
