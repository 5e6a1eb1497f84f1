"""From fitted effect sizes to a result."""

import itertools
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from rate_torch.core.method import Fit, Method
from rate_torch.inputs.features import Columns, Features
from rate_torch.questions.importance.result import RateResult


class Scorer:
    """Checks the options against the features before any work is done, then scores fits."""

    def __init__(self, method: Method, features: Features, nullify: Columns, **settings: Any) -> None:
        self.method = method
        self.features = features
        self.nullified = features.mask(nullify)
        settings |= asdict(method)
        # As plain numbers, because NumPy's would stop a checkpoint from loading.
        self.settings = {
            name: torch.tensor(value).tolist()
            for name, value in settings.items()
            if value is not None and value is not False
        }

    def score(self, fits: Iterable[Fit], nullified: Tensor | None = None) -> RateResult:
        """Score one fit per output. Each is let go before the next is made."""
        nullified = self.nullified if nullified is None else nullified
        sets, names = self.features.sets, self.features.names
        klds, per_column, fidelities, spreads, terms = [], [], [], [], []
        for fit in fits:
            scaling, n_rows, n_draws = fit.scaling, fit.n_rows, fit.n_draws
            klds.append(self._kld(fit, nullified))
            per_column.append(fit.per_column().cpu())
            fidelities.append(fit.effects.fidelity * fit.spread)
            spreads.append(fit.spread)
            terms += [term.factors for term in fit.terms if term.sure]
            del fit
        kld = torch.stack(klds)
        scored = (sets.where(scaling.varies.cpu()[sets.column]).sizes > 0) & ~nullified
        self._require_ranking(kld, scored)
        alpha, effect_size, effect_sd = torch.stack(per_column, 1).squeeze(1)
        curved, pairs = self._features_of(terms)
        return RateResult(
            names=names,
            output_kld=kld,
            scored=scored,
            columns=self.features.columns,
            membership=torch.stack([sets.owner, sets.column]),
            alpha=alpha,
            effect_size=effect_size,
            effect_sd=effect_sd,
            nonlinear=tuple(names[i] for i in sorted(curved)),
            interactions=tuple((names[i], names[j]) for i, j in sorted(pairs)),
            fidelity=sum(fidelities) / sum(spreads),
            nullified=tuple(names[i] for i in nullified.nonzero()[:, 0].tolist()),
            method=self.method.name,
            n_rows=n_rows,
            n_draws=n_draws,
            mean_row=scaling.mean.cpu().reshape(self.features.shape),
            column_sd=scaling.sd.cpu(),
            settings=self.settings,
        )

    def _kld(self, fit: Fit, nullified: Tensor) -> Tensor:
        """Return each feature's divergence. Constant and nullified ones get 0."""
        varies = fit.scaling.varies
        nullified = nullified.to(varies.device)
        sets = self.features.sets.to(varies.device)
        sets = sets.where(varies[sets.column])
        return self.method.divergence(fit, sets.where(~nullified[sets.owner]), sets.columns_of(nullified)).cpu()

    def _features_of(self, terms: Iterable[tuple[int, ...]]) -> tuple[set[int], set[tuple[int, int]]]:
        """Return the curved features and the interacting pairs. A product within one group curves it."""
        sets = self.features.sets
        curved: set[int] = set()
        pairs: set[tuple[int, int]] = set()
        for factors in terms:
            for owners in itertools.product(*(sets.owner[sets.column == j].tolist() for j in factors)):
                distinct = sorted(set(owners))
                pairs.update(itertools.combinations(distinct, 2))
                curved.update(distinct if len(distinct) == 1 else ())
        return curved, pairs

    def _require_ranking(self, kld: Tensor, scored: Tensor) -> None:
        if not scored.any():
            raise ValueError("Every feature is nullified or constant, so none is left to rank. Nullify fewer.")
        if not kld.isfinite().all():
            raise ValueError("The divergences overflowed float64. Rescale X and f to more moderate units.")
        if not kld.any():
            raise ValueError(f"Every KL divergence is zero, so RATE is undefined. {self.method.if_all_zero}")
