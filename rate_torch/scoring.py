"""From fitted effect sizes to a result, under the options that every entry point shares."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import Tensor

from rate_torch.core.inputs import require_count
from rate_torch.core.pipeline import Fit, Method
from rate_torch.features import Column, Features, Groups, patches
from rate_torch.result import RateResult


@dataclass(frozen=True)
class Options:
    """The options of :func:`rate_torch.rate`."""

    method: Method = "adaptive"
    names: Sequence[str] | None = None
    groups: Groups | None = None
    nullify: Column | Iterable[Column] = ()
    rank: int | None = None
    exact: bool = False
    patch: int | None = None

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise ValueError(f"method must be 'adaptive' or 'paper', but is {self.method!r}.")
        if self.exact and self.method != "paper":
            raise ValueError("exact=True belongs to the paper's method. Pass method='paper' with it.")
        require_count("rank", self.rank)
        require_count("patch", self.patch)
        if self.patch and self.groups:
            raise ValueError("patch= makes the groups of an image, so it cannot be combined with groups=.")


class Scorer:
    """Checks the options against the shape of a row before any work is done, then scores fits."""

    def __init__(self, options: Options, shape: Sequence[int], labels: Sequence[str] | None, **settings: Any) -> None:
        self.options, self.shape = options, torch.Size(shape)
        settings |= {"rank": options.rank, "exact": options.exact or None, "patch": options.patch}
        # As plain numbers, because NumPy's would stop a checkpoint from loading.
        self.settings = {name: torch.tensor(value).tolist() for name, value in settings.items() if value is not None}
        names = labels if options.names is None else options.names
        self.features = Features(
            self.shape.numel(), names, patches(self.shape, options.patch) if options.patch else options.groups
        )
        self.nullified = self.features.mask(options.nullify)

    def score(self, fits: Iterable[Fit], nullified: Tensor | None = None) -> RateResult:
        """Score one fit per output. Each is let go before the next is made."""
        nullified = self.nullified if nullified is None else nullified
        sets, names = self.features.sets, self.features.names
        klds, per_column, fidelities, spreads, terms = [], [], [], [], []
        for fit in fits:
            scaling, varies, n_rows, n_draws = fit.scaling, fit.scaling.varies, fit.n_rows, fit.n_draws
            klds.append(fit.kld(sets.to(varies.device), nullified.to(varies.device), exact=self.options.exact).cpu())
            per_column.append(fit.per_column().cpu())
            fidelities.append(fit.effects.fidelity * fit.spread)
            spreads.append(fit.spread)
            terms += [term.factors for term in fit.terms if term.sure]
            del fit
        kld, scored = torch.stack(klds), (sets.where(varies.cpu()[sets.column]).sizes > 0) & ~nullified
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
            method=self.options.method,
            n_rows=n_rows,
            n_draws=n_draws,
            mean_row=scaling.mean.cpu().reshape(self.shape),
            column_sd=scaling.sd.cpu(),
            settings=self.settings,
        )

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
            remedy = (
                "The paper's method scores a feature by its effect on the others, which is zero when the effects "
                "are independent or there is no other feature. Use method='adaptive'."
                if self.options.method == "paper"
                else "The posterior mean of f does not depend on the remaining features."
            )
            raise ValueError(f"Every KL divergence is zero, so RATE is undefined. {remedy}")
