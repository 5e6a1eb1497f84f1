"""Other libraries' models against those libraries' own predictions."""

import copy

import gpytorch
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn import compose, ensemble, gaussian_process, linear_model, pipeline, preprocessing
from torch import nn
from torch.testing import assert_close

import rate_torch as rt
from tests import gp_models, other_libraries
from tests.other_libraries import single_task_gp
from tests.problems import normal
from tests.pyro_models import Net, X, Y


def assert_projects_as(model, right, rows=X):
    got, expected = rt.explain(model, rows, method="paper"), rt.rate(right, rows, method="paper")
    assert_close(got.effect_size, expected.effect_size, rtol=1e-4, atol=1e-5)
    assert_close(got.effect_sd, expected.effect_sd, rtol=1e-3, atol=0)


def test_botorchs_transforms_apply():
    transforms = pytest.importorskip("botorch.models.transforms")
    rows = X.double() * torch.tensor([0.01, 50, 1, 1])
    gp = single_task_gp(rows, 100 * Y[:, None], input_transform=transforms.Normalize(4))
    assert rt.explain(gp, rows).top(2) == ["x0", "x1"]
    assert gp.training
    assert gp.train_inputs[0].equal(rows)
    assert_projects_as(gp, copy.deepcopy(gp).posterior(rows).distribution, rows)
    assert 0.5 < (rt.draw(gp, rows, noise=True).var(0) - rt.draw(gp, rows).var(0)).mean() / (0.03 * 1e4 * Y.var()) < 2


def test_a_log_outcome_transform_is_a_link():
    transforms = pytest.importorskip("botorch.models.transforms")
    logged = single_task_gp(y=Y[:, None].double().exp(), outcome_transform=transforms.Log())
    assert_projects_as(logged, single_task_gp(outcome_transform=None).posterior(X.double()).distribution)


def test_a_fully_bayesian_gp_is_one_mixture_and_survives():
    gp = other_libraries.saas_gp()
    before = gp.posterior(X.double())
    result = rt.explain(gp, X)
    assert (result.top(2), len(result.per_output)) == (["x0", "x1"], 1)
    assert gp.posterior(X.double()).mean.equal(before.mean)
    draws = rt.draw(gp, X, n_draws=4000)
    assert_close(draws.mean(0), before.mixture_mean[:, 0], atol=0.03, rtol=0)
    assert_close(draws.var(0), before.mixture_variance[:, 0], atol=0, rtol=0.15)


def test_several_outputs_and_lists_of_models():
    botorch = pytest.importorskip("botorch")
    both = torch.stack([X[:, 1], X[:, 3]], 1)
    logged = single_task_gp(y=X[:, 3:].exp(), outcome_transform=botorch.models.transforms.Log())
    models = (
        single_task_gp(y=both),
        botorch.models.ModelListGP(single_task_gp(y=X[:, 1:2]), single_task_gp(y=X[:, 3:])),
        botorch.models.ModelListGP(single_task_gp(y=X[:, 1:2]), logged),
        gpytorch.models.IndependentModelList(*(gp_models.Exact(X, y) for y in both.T)),
    )
    for model in models:
        assert rt.explain(model, X).per_output.argmax(1).tolist() == [1, 3]


def test_gpytorchs_mcmc_samples_are_one_output():
    gp = gp_models.Exact()
    gp.kernel.register_prior("lengthscale_prior", gpytorch.priors.UniformPrior(1, 9), "lengthscale")
    singles = [gp_models.Exact() for _ in range(3)]
    lengthscales = torch.tensor([2.0, 3.0, 6.0])
    for single, lengthscale in zip(singles, lengthscales, strict=True):
        single.kernel.lengthscale = lengthscale
    gp.pyro_load_from_samples({"kernel.lengthscale_prior": lengthscales.view(3, 1, 1)})
    result = rt.explain(gp, X, method="paper")
    mean = torch.stack([rt.explain(single, X, method="paper").effect_size for single in singles]).mean(0)
    assert_close(result.effect_size, mean, atol=1e-3, rtol=0)


def test_a_multitask_gp_takes_its_task_numbers():
    class Hadamard(gpytorch.models.ExactGP):
        def __init__(self, inputs, y):
            super().__init__(inputs, y, gpytorch.likelihoods.GaussianLikelihood())
            self.kernel, self.tasks = gp_models.smooth_kernel(), gpytorch.kernels.IndexKernel(3)

        def forward(self, x, task):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x).mul(self.tasks(task)))

    task = torch.arange(80)[:, None] % 3
    result = rt.explain(Hadamard((X, task), X[:, 1] + 4 * (task[:, 0] == 1)), (X, task))
    assert (result.top(2), result.categorical) == (["x4", "x1"], ("x4",))


@pytest.mark.parametrize("options", [("all", "kron"), ("all", "diag"), ("last_layer", "full")], ids=str)
def test_laplace_torchs_draws_have_its_joint_covariance(options):
    fitted = other_libraries.laplace_fit(*options)
    draws = rt.draw(fitted, X[:10], n_draws=8000)
    mean, covariance = fitted(X[:10], pred_type="glm", joint=True)
    assert_close(draws.mean(0), mean, atol=0.05 * float(covariance.max()) ** 0.5, rtol=0)
    assert_close(draws.T.cov(), covariance, atol=0.07 * float(covariance.max()), rtol=0)


@pytest.mark.parametrize("kind", ["torchbnn", "blitz", "bayesian-torch", "flipout"])
def test_random_weights_give_the_networks_own_spread(kind):
    network = other_libraries.KINDS[kind]()
    with torch.no_grad():
        own = torch.stack([network(X[:8])[:, 0] for _ in range(400)])
    draws = rt.draw(network, X[:8], n_draws=400)
    assert ((draws.mean(0) - own.mean(0)).abs() < 0.3 * own.std(0)).all()
    assert_close(draws.std(0), own.std(0), rtol=0.25, atol=0)


def test_a_layer_that_also_returns_its_kl_term():
    layer = pytest.importorskip("bayesian_torch.layers").LinearFlipout(4, 1)
    assert_close(rt.explain(layer, X, n_draws=400).effect_size.float(), layer.mu_weight[0], atol=0.02, rtol=0)


def test_a_pyro_module_without_its_guide_is_not_taken_for_random_weights():
    with pytest.raises(ValueError, match="Pass guide="):
        rt.explain(Net(), X)


def test_scikit_learns_gps():
    model, rows = other_libraries.scikit_gp(), X.double().numpy()
    mean, covariance = map(torch.tensor, model.predict(rows, return_cov=True))
    noise_free = covariance - (0.1 - 1e-9) * torch.eye(80, dtype=torch.float64)
    assert_projects_as(model, torch.distributions.MultivariateNormal(mean, noise_free, validate_args=False))
    classifier = gaussian_process.GaussianProcessClassifier(optimizer=None).fit(rows, Y > 0)
    assert rt.explain(classifier, X).top(2) == ["x0", "x1"]
    chances = rt.draw(classifier, X, n_draws=4000).sigmoid().mean(0)
    assert_allclose(chances, classifier.predict_proba(rows)[:, 1], atol=0.02)


def test_a_forest_in_a_pipeline_gets_its_table():
    table = pd.DataFrame({"dose": X[:, 0].numpy(), "site": pd.Categorical(list("abcd") * 20), "noise": X[:, 2].numpy()})
    encode = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["site"]), remainder="passthrough")
    model = pipeline.make_pipeline(encode, ensemble.RandomForestClassifier(20, random_state=0))
    model.fit(table, (table["site"] == "b") | (table["dose"] > 1))
    assert_allclose(rt.draw(model, table).mean(0), model.predict_proba(table)[:, 1])
    assert rt.explain(model, table).top() == ["site", "dose", "noise"]
    with pytest.raises(ValueError, match="another order"):
        rt.explain(model, table.iloc[:, ::-1])


def test_an_unknown_model_is_pointed_to_rate():
    for model in (linear_model.Ridge().fit(X, Y), nn.Linear(4, 1), object()):
        with pytest.raises(ValueError, match=r"rate\(draws, X\)"):
            rt.explain(model, X)


def test_arviz_data():
    arviz = pytest.importorskip("arviz")
    f = (Y + 0.3 * normal(2, 80, 80)).numpy()  # as many draws in a chain as rows
    data = arviz.from_dict(posterior={"f": f, "sigma": f[:, :, 0], "log_lik": -(f**2)})
    with pytest.raises(ValueError, match=r"reshape\(-1, 80\)"):
        rt.rate(f, X)
    expected = rt.rate(f.reshape(-1, 80), X)
    with pytest.raises(ValueError, match=r"variable=.*\['f', 'log_lik'\]"):
        rt.rate(data, X)
    for result in (
        rt.rate(data, X, variable="f"),
        rt.rate(data.posterior, X, variable="f"),
        rt.rate(data.posterior["f"], X),
        rt.rate(arviz.extract(data, var_names="f"), X),
    ):
        assert_close(result.kld, expected.kld)
