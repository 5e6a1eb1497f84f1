"""The Shapley values of the posterior's centre, and those of the draws' deviations from it."""

import sys
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from rate_torch._base.memory import require_memory
from rate_torch._base.progress import Progress
from rate_torch.engine.explainer import Explainer
from rate_torch.engine.replacing import Evaluation
from rate_torch.inputs.levels import levels_by_feature
from rate_torch.inputs.rows import Rows
from rate_torch.linalg.blocks import concatenated
from rate_torch.questions.attributions.estimate import HELD_VALUES, Rule, SampledValues
from rate_torch.questions.attributions.result import Attributions
from rate_torch.questions.attributions.shapley import Game

#: The fewest and most samples of the centre, and of the deviations, which are many but small.
_CENTRE_SAMPLES, _DEVIATION_SAMPLES = (8, 8192), (4, 256)

#: A Gaussian process is drawn jointly at about so many rows for each row that is explained.
_JOINT_ROWS = 512

#: Up to this many values of f in all, every coalition is evaluated. With no tolerance, that is so up to 16 features.
_FEW_EVALUATIONS, _MOST_ENUMERATED = 2**19, 16

#: A small job still gets so many values of f, which take no time to speak of.
_FREE_EVALUATIONS = 2**17

#: The deviations are sampled until their sampling variance, cautiously counted, is this share of their own.
_NOISE_SHARE = 1.0

#: The background has at most so many rows × features × outputs, but at least so many rows if they are given.
_BACKGROUND_CELLS, _FEWEST_BACKGROUND = 2**17, 100

#: Rows are finished in blocks of at most this many, which is also the step of the progress bar.
_BLOCK = 32


def attributions(explainer: Explainer, background: Rows | None, tolerance: float, progress: Progress) -> Attributions:
    features = explainer.features
    X = explainer.held_rows(sys.maxsize)
    n_features = len(features.names)
    n_outputs = explainer.mean_draws(2)(X[:1]).shape[2]
    donors = explainer.held_rows(max(_BACKGROUND_CELLS // (n_features * n_outputs), _FEWEST_BACKGROUND), background)
    _require_feasible(X, donors, n_features, n_outputs * explainer.sampling.n_draws, tolerance, background is not None)
    centre = explainer.centre(torch.cat([X, donors]))
    generator = torch.Generator().manual_seed(explainer.sampling.seed)
    main, rest = (
        Game(Evaluation(explainer, f), features.sets, donors, generator) for f in (centre, explainer.deviations(centre))
    )
    at_donors = main.f(donors)[0]
    base = at_donors.mean(0) + (0 if centre.is_exact else rest.f(donors)[0].mean(0))
    n_draws = rest.f.n_functions - 1
    of_centre = _solver(main, _CENTRE_SAMPLES, len(X), tolerance)
    of_deviations = _solver(rest, _DEVIATION_SAMPLES, len(X), tolerance) if n_draws > 1 else None
    least_size = at_donors.var(0, correction=0).sum() / 4  # for a row near the average

    def allowed(values: Tensor) -> Tensor:
        """The sampling variance that a row may have, summed over its features and outputs."""
        return tolerance**2 * values.square().sum((1, 2)).maximum(least_size)

    def block(x: Tensor) -> Tensor:
        (values,), (variances,) = of_centre(
            x, lambda _, values, variances: variances[0].sum((1, 2)) <= allowed(values[0])
        )
        if of_deviations is None:
            return torch.stack([values, torch.zeros_like(values), variances.sqrt()], 1)
        limits = allowed(values)

        def is_precise(rows: Tensor, deviations: Tensor, noise: Tensor) -> Tensor:
            # For all rows together, or each would stop when chance had made its deviations large.
            sd_is_clear = noise[1:].sum() <= _NOISE_SHARE * deviations[1:].square().sum()
            return sd_is_clear & (noise[0].sum((1, 2)) <= limits[rows] / 2)

        deviations, noise = of_deviations(x, is_precise)
        posterior_variance = (deviations[1:].square() - noise[1:]).sum(0).clamp(min=0) / (n_draws - 1)
        return torch.stack([values + deviations[0], posterior_variance.sqrt(), (variances + noise[0]).sqrt()], 1)

    def blocks() -> Iterator[Tensor]:
        size = min(max(HELD_VALUES // (8 * (n_draws + 1) * n_features * n_outputs), 1), _BLOCK)
        for start in range(0, len(X), size):
            yield block(X[start : start + size]).cpu()
            progress((start + size) / len(X))

    values, sd, error = (part.squeeze(2).contiguous() for part in concatenated(blocks(), len(X)).unbind(1))
    return Attributions(
        names=features.names,
        values=values,
        sd=sd,
        error=error,
        base=base.squeeze(0).cpu(),
        outputs=tuple(map(int, explainer.sampling.outputs or range(n_outputs))),
        rows=X.reshape(len(X), *features.shape).to("cpu", copy=True),
        membership=torch.stack([features.sets.owner, features.sets.column]),
        levels=levels_by_feature(features, explainer.rows.layout, X),
    )


def _solver(
    game: Game, n_samples: tuple[int, int], n_rows: int, tolerance: float
) -> Callable[[Tensor, Rule], tuple[Tensor, Tensor]]:
    if game.f.is_joint_by_call:
        count = max(_JOINT_ROWS // (2 * game.sets.count), 2)
        return SampledValues(game, count, count)
    if tolerance > 0 and n_rows * game.enumeration_cost() > _FEW_EVALUATIONS:
        fewest, most = n_samples
        free = _FREE_EVALUATIONS // (2 * game.sets.count * game.f.n_functions * n_rows)
        return SampledValues(game, min(max(fewest, free), most), most)
    return lambda X, _: (values := game.enumerated(X), torch.zeros_like(values))


def _require_feasible(
    X: Tensor, donors: Tensor, n_features: int, n_values: int, tolerance: float, has_background: bool
) -> None:
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance is the relative sampling error to allow, such as 0.02, but is {tolerance}.")
    if tolerance == 0 and n_features > _MOST_ENUMERATED:
        raise ValueError(
            f"tolerance=0 evaluates all 2^{n_features} coalitions, and takes at most {_MOST_ENUMERATED} features. "
            "Allow a small tolerance, such as 0.005."
        )
    if not has_background and (X[0] == X).all():
        raise ValueError("A row is explained by how it differs from others. Pass some as background=.")
    require_memory(
        n_features * (32 * X.shape[1] + 24 * n_values * len(donors)),
        X.device,
        f"Attributing to {n_features:,} features",
        "Join them with groups= or patch=, choose outputs=, or lower n_draws.",
    )
