"""The questions that ``fit`` asks of its models, beyond the ranking."""

import math
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor

from rate_torch._base.progress import Progress
from rate_torch.cli.workflow.accuracy import BOOSTED_COLUMNS, boosted_columns, boosting, held_out_score
from rate_torch.cli.workflow.models import Fits, Networks
from rate_torch.cli.workflow.output import Findings
from rate_torch.cli.workflow.problem import COVARIATES, N_FOLDS, Problem
from rate_torch.core.sample import evenly
from rate_torch.inputs.features import Features, Naming
from rate_torch.inputs.rows import TensorRows
from rate_torch.questions.attributions.question import attributions
from rate_torch.questions.attributions.result import Attributions
from rate_torch.questions.curves.axis import NoCurveError
from rate_torch.questions.curves.question import accumulated_effect
from rate_torch.questions.curves.result import Curve
from rate_torch.questions.discoveries.held_out import HeldOut
from rate_torch.questions.discoveries.question import find_discoveries
from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.importance.result import RateResult
from rate_torch.questions.pairs.question import interactions
from rate_torch.questions.pairs.result import Pairs

#: The most rows to test features on, and the most values in them.
_TESTED_ROWS, _TESTED_CELLS = 16_384, 2**25

#: The rows on which curves and pairs are measured, and against which a row is explained.
_ROWS, _BACKGROUND = 2048, 128
_BACKGROUND_CELLS = 2**18

#: The most features that get a curve, that are paired, and the most pairs that are drawn.
_CURVES, _PAIRED, _DRAWN_PAIRS = 6, 8, 2

#: A feature with less than this share of RATE, or a pair that may have less of the variance, is not drawn.
_SLIGHT = 0.01

_TOP_K = (1, 2, 4, 8, 16)

_REST = "all others"


def discoveries_by_fold(networks: Networks, fdr: float, progress: Progress) -> Discoveries:
    """Test each fold's rows with the network that has not seen them."""
    problem = networks.problem
    networks.train(progress)
    rows = evenly(len(problem.y), min(_TESTED_ROWS, max(_TESTED_CELLS // networks.X.shape[1], 2000)))
    subject = problem.subject[rows].unique(return_inverse=True)[1]
    held_out = HeldOut(networks.X[rows], problem.y[rows], problem.fold[rows], subject)
    with ExitStack() as stack:
        explainers = [stack.enter_context(networks.explaining(k, held_out.X, 16)) for k in range(N_FOLDS)]
        given = [j for j, name in enumerate(explainers[0].features.names) if name == COVARIATES]
        return find_discoveries(explainers, held_out, fdr, progress, given)


def no_pairs(result: RateResult) -> Pairs:
    nothing = torch.zeros(0, dtype=torch.float64)
    return Pairs(result.names, torch.zeros(0, 2).long(), nothing, nothing, nothing)


def with_effects(fits: Fits, result: RateResult, discoveries: Discoveries) -> Findings:
    """Add the leaders' curves, the pairs among them, and the rows with the highest, middle and lowest f."""
    leaders = [name for name in result.top(_PAIRED) if result.rate[result.names.index(name)] > 0]
    held = evenly(len(fits.X), _ROWS)
    X = fits.X[held]
    pairs = no_pairs(result)
    with fits.explaining(N_FOLDS, X, 32) as explainer:
        if len(leaders) > 1:
            among = torch.tensor([result.names.index(name) for name in leaders])
            pairs = interactions(explainer, _unheard, among, _ROWS)
        f = explainer.centre(X)(X[:: math.ceil(len(X) / 512)])[0].amax(1)
        features = explainer.features
    shown = [
        name for name in leaders[:_CURVES] if result.rate[result.names.index(name)] >= _SLIGHT or name == leaders[0]
    ]
    curves = [_curve(fits, X, name) for name in shown]
    strong = pairs.to_frame().query(f"lower > {_SLIGHT}").head(_DRAWN_PAIRS)
    for pair in zip(strong["first"], strong["second"], strict=True):
        # The feature with more values gives the better curve.
        curves.append(_curve(fits, X, *sorted(pair, key=lambda name: -_n_values(X, features, name))))
    rows = held[:: math.ceil(len(X) / 512)][f.argsort()[[-1, len(f) // 2, 0]].cpu()]
    explained = _attributions(fits, rows, X, features, leaders[:_CURVES])
    return Findings(result, discoveries, [c for c in curves if c is not None], pairs, explained, rows.tolist())


def accuracy_by_k(problem: Problem, networks: Networks) -> tuple[dict[str, float], int]:
    """Return boosting's score in the first fold with only the other folds' top k features, and that fold's size."""
    (rows,) = problem.held_out(1)
    result = networks.importance(0)
    owner, column = result.membership
    order = torch.tensor([result.names.index(name) for name in result.top(max(_TOP_K))])
    given = column.new_tensor(problem.covariate_columns)
    choices = {
        f"top {k}": torch.cat([column[torch.isin(owner, order[:k])], given]).unique()
        for k in _TOP_K
        if k < len(result.names) - len(result.nullified)
    }
    choices["all" if problem.inputs.shape[1] <= BOOSTED_COLUMNS else "screened"] = boosted_columns(problem, 0)
    scores = {label: held_out_score(problem, rows, boosting(problem, 0, kept)(rows)) for label, kept in choices.items()}
    return scores, len(rows)


def _curve(fits: Fits, X: Tensor, name: str, by: str | None = None) -> Curve | None:
    """Return the curve, or None for a group that has none. A column with gaps is drawn on the rows that have it."""
    study = fits.problem.study
    groups = dict(fits.naming.groups or {})
    for each in {name, by or name} & study.gaps.keys() & groups.keys():
        X = X[X[:, study.names.index(study.gaps[each])] == 0]
        del groups[each]
    if len(X) < 2:
        return None
    try:
        with fits.explaining(N_FOLDS, X, 64, replace(fits.naming, groups=groups)) as explainer:
            return accumulated_effect(explainer, name, by, _unheard)
    except NoCurveError:
        return None


def _attributions(fits: Fits, rows: Tensor, X: Tensor, features: Features, leaders: list[str]) -> Attributions:
    """The other features play as one."""
    groups = {name: [features.columns[j] for j in features.columns_of(features.names.index(name))] for name in leaders}
    rest = set(features.columns).difference(*groups.values())
    background = X[evenly(len(X), min(_BACKGROUND, max(_BACKGROUND_CELLS // X.shape[1], 16)))]
    naming = Naming(features.columns, groups | ({_REST: sorted(rest)} if rest else {}))
    with fits.explaining(N_FOLDS, fits.X[rows], 32, naming) as explainer:
        return attributions(explainer, TensorRows(background), 0.03, _unheard)


def _n_values(X: Tensor, features: Features, name: str) -> int:
    return len(X[:, features.columns_of(features.names.index(name))].unique(dim=0))


def _unheard(share: float) -> None:
    """These steps are too short for a bar of their own."""
