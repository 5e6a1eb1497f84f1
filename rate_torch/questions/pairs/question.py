"""The total interaction index of pairs of features (Liu and Owen 2006).

With a row x and a donor x′, let Δ = f(x) − f(x′_j, x₋j) − f(x′_k, x₋k) + f(x′_jk, x₋jk). It is 0 if f is a sum of a
part without j and a part without k. For independent inputs, E Δ² / 4 is the variance of all terms that hold both.
"""

import torch
from torch import Tensor

from rate_torch._base.progress import Progress
from rate_torch.engine.explainer import Explainer
from rate_torch.engine.replacing import Evaluation
from rate_torch.linalg.intervals import with_interval
from rate_torch.linalg.tolerances import DEPENDENCE, TINY
from rate_torch.questions.importance.reliance import leading_features
from rate_torch.questions.pairs.result import Pairs

#: The pairs of a row and a donor: for a screen, for each reported pair of features, and for the strongest of those.
_SCREEN, _ORDINARY, _PRECISE = 128, 512, 8192

#: Of many features, so many are screened for acting with any other. The best are paired, with the first leaders.
_SCREENED, _PROPOSED, _LEADERS = 256, 32, 8

#: The pairs to report, which are all of twelve features, and how many of them are measured precisely.
_REPORTED, _STRONGEST = 66, 10

#: A pair below this share of the strongest is not worth measuring precisely.
_SLIGHT = 0.01

#: The pairs of rows at which all the draws are evaluated.
_DRAWN = 24


def interactions(explainer: Explainer, progress: Progress, among: Tensor | None = None, most: int = _PRECISE) -> Pairs:
    """Pair the features ``among``, or those that a screen proposes, on at most so many pairs of rows."""
    names = explainer.features.names
    if len(names) < 2:
        raise ValueError("A pair takes two features, and X has one. If it is a group, leave groups= out.")
    X = explainer.held_rows(most)
    survey = _PairSurvey(explainer, X)
    pairs = torch.combinations((survey.candidates() if among is None else among).sort().values)
    if len(pairs) > _REPORTED:
        strengths = torch.stack([survey.differences(pair, _SCREEN).square().sum() for pair in pairs.tolist()])
        pairs = pairs[strengths.topk(_REPORTED).indices.cpu()]
    differences = [survey.differences(pair, _ORDINARY) for pair in pairs.tolist()]
    strengths = torch.tensor([float(delta.square().sum()) for delta in differences])
    order = strengths.argsort(descending=True, stable=True).tolist()
    estimates = torch.zeros(len(pairs), 2, dtype=torch.float64)
    for place, i in enumerate(order):
        pair = pairs[i].tolist()
        is_strong = place < _STRONGEST and strengths[i] > _SLIGHT * strengths.max()
        estimates[i] = survey.estimate(pair, survey.differences(pair, most) if is_strong else differences[i])
        progress((place + 1) / len(pairs))
    shares = with_interval(*estimates.T) / survey.variance
    ranking = shares[:, 0].argsort(descending=True, stable=True)
    strength, lower, upper = shares[ranking].T.contiguous()
    return Pairs(names, pairs[ranking], strength, lower, upper)


class _PairSurvey:
    def __init__(self, explainer: Explainer, X: Tensor) -> None:
        self.explainer = explainer
        self.X = X
        self.sets = explainer.features.sets.to(X.device)
        centre = explainer.centre(X)
        self.f = Evaluation(explainer, centre)
        self.deviations = Evaluation(explainer, explainer.deviations(centre))
        self.generator = torch.Generator().manual_seed(explainer.sampling.seed)
        order = torch.randperm(len(X), generator=self.generator).to(X.device)
        turn = torch.arange(_PRECISE, device=X.device)
        self.row = order[turn % len(X)]
        self.donor = order[(turn + 1 + turn // len(X) % max(len(X) - 1, 1)) % len(X)]
        self.values = self.f(X)[0]
        self.variance = float(self.values.var(0, correction=0).sum())
        if self.variance == 0:
            raise ValueError("f is the same at all the rows, so it has no variance to share. Pass rows that differ.")
        self.alone: dict[tuple[int, int], Tensor] = {}

    def candidates(self) -> Tensor:
        """Return the features to pair. Δ between a feature and all the others shows whether it acts with any."""
        if self.sets.count <= _PROPOSED + _LEADERS:
            return torch.arange(self.sets.count)
        leaders = leading_features(self.explainer, self.X)[:_SCREENED]
        row, donor = self.row[:_SCREEN], self.donor[:_SCREEN]
        scores = torch.zeros(len(leaders))
        for i, j in enumerate(leaders.tolist()):
            forth, back = self._replaced([j], row, donor), self._replaced([j], donor, row)
            scores[i] = float((self.values[row] - forth - back + self.values[donor]).square().sum())
        return torch.cat([leaders[:_LEADERS], leaders[scores.argsort(descending=True)[:_PROPOSED]]]).unique()

    def differences(self, pair: list[int], count: int) -> Tensor:
        """Return Δ for the first pairs of rows, shape (count, C)."""
        row, donor = self.row[:count], self.donor[:count]
        for j in pair:
            if (j, count) not in self.alone:
                self.alone[j, count] = self._replaced([j], row, donor)
        return self.values[row] - sum(self.alone[j, count] for j in pair) + self._replaced(pair, row, donor)

    def estimate(self, pair: list[int], differences: Tensor) -> Tensor:
        """Return E Δ² / 4, and the variance of its root from the sampling of rows and from the posterior."""
        squares = differences.square().sum(1)
        strength = squares.mean() / 4
        root_variance = (squares / 4).var() / len(squares) / (4 * strength).clamp(min=TINY)
        if strength > DEPENDENCE * self.variance and self.deviations.n_functions > 2:
            root_variance += strength * self._relative_variance(pair, differences, squares)
        return torch.stack([strength, root_variance]).cpu()

    def _relative_variance(self, pair: list[int], differences: Tensor, squares: Tensor) -> Tensor:
        """Return the variance over the draws t of E Δ·Δ_t / E Δ², from rows picked in proportion to Δ²."""
        picked = squares.cpu().multinomial(_DRAWN, replacement=True, generator=self.generator).to(squares.device)
        corners = self.sets.masks([[], pair[:1], pair[1:], pair], self.X.shape[1])
        rows, donors = (self.X[index[picked]][None, :, None] for index in (self.row, self.donor))
        (values,) = self.deviations.replaced(rows, donors, corners)
        drawn = values.new_tensor([1, -1, -1, 1]) @ values[1:, 0]
        ratios = (drawn * differences[picked]).sum(2) / squares[picked]
        noise = ratios.var(1) / _DRAWN
        return ((ratios.mean(1).square() - noise).sum() / (len(ratios) - 1)).clamp(min=0)

    def _replaced(self, features: list[int], row: Tensor, donor: Tensor) -> Tensor:
        mask = self.sets.masks([features], self.X.shape[1])
        return torch.cat(list(self.f.replaced(self.X[row], self.X[donor], mask)), 1)[0]
