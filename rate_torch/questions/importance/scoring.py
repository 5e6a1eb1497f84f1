"""From the fitted effects, and any reliance, to a result."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from rate_torch.core.coding import Coding
from rate_torch.core.method import Fit, Method
from rate_torch.core.sample import Sample
from rate_torch.inputs.features import Columns, Features
from rate_torch.linalg.intervals import with_interval
from rate_torch.linalg.sets import Sets
from rate_torch.questions.importance.blend import blend
from rate_torch.questions.importance.reliance import Reliance
from rate_torch.questions.importance.result import RateResult

#: With a held-out fidelity below this, a ranking that rests on the projection alone says so.
_POOR_FIDELITY = 0.5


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

    def score(
        self,
        fits: Iterable[Fit],
        sample: Sample,
        coding: Coding,
        reliance: Reliance | None = None,
        notes: Sequence[str] = (),
    ) -> RateResult:
        """Score one fit per output. Each is let go before the next is made."""
        features, nullified, columns = self.features, self.nullified, sample.columns
        sets, names = features.sets, features.names
        design_sets = coding.sets(sets.to(columns.mean.device))
        klds, per_column, figures, terms = [], [], [], []
        for fit in fits:
            # Reliance is blended with the shares of all features, so the nullified ones are dropped afterwards.
            klds.append(self._kld(fit, design_sets, nullified & (reliance is None)))
            per_column.append(coding.per_column(fit.per_column()).cpu())
            figures.append((fit.spread, fit.effects.fidelity, fit.effects.held_out_fidelity))
            terms += [coding.source[list(term.factors)].tolist() for term in fit.terms if term.sure]
            del fit
        kld = torch.stack(klds)
        spreads, fidelities, held_out = kld.new_tensor(figures).T
        alpha, effect_size, effect_sd = torch.stack(per_column, 1)
        measures: dict[str, Any] = {}
        if reliance is not None:
            kld = blend(kld, held_out, reliance, sample, features.shape) * ~nullified
            measures = self._measures(reliance, (effect_sd * columns.sd.cpu()).square().sum(0))
        elif (followed := float(held_out @ spreads / spreads.sum())) < _POOR_FIDELITY:
            notes = [
                *notes,
                f"The projection cannot follow f: at new rows it would reproduce about {followed:.0%} of its variance, "
                "so this ranking may miss inputs that matter. Use more rows, or give explain() the model itself.",
            ]
        scored = (sets.where(columns.varies.cpu()[sets.column]).sizes > 0) & ~nullified
        self._require_ranking(kld, scored)
        curved, pairs = self._features_of(terms, set(coding.source[coding.n_plain :].tolist()))
        return RateResult(
            names=names,
            output_kld=kld,
            scored=scored,
            columns=features.columns,
            membership=torch.stack([sets.owner, sets.column]),
            alpha=alpha.squeeze(0),
            effect_size=effect_size.squeeze(0),
            effect_sd=effect_sd.squeeze(0),
            nonlinear=tuple(names[i] for i in sorted(curved)),
            interactions=tuple((names[i], names[j]) for i, j in sorted(pairs)),
            fidelity=float(fidelities @ spreads / spreads.sum()),
            nullified=tuple(names[i] for i in nullified.nonzero()[:, 0].tolist()),
            method=self.method.name,
            n_rows=sample.n_rows,
            n_draws=sample.moments.n_draws,
            mean_row=columns.mean.cpu().reshape(features.shape),
            column_sd=columns.sd.cpu(),
            settings=self.settings,
            categorical=tuple(features.columns[j] for j in coding.source[coding.n_plain :].unique().tolist()),
            notes=tuple(notes),
            **measures,
        )

    def _kld(self, fit: Fit, sets: Sets, nullified: Tensor) -> Tensor:
        """Return each feature's divergence. Constant and nullified ones get 0."""
        nullified = nullified.to(sets.owner.device)
        sets = sets.where(fit.scaling.varies[sets.column])
        return self.method.divergence(fit, sets.where(~nullified[sets.owner]), sets.columns_of(nullified)).cpu()

    def _measures(self, reliance: Reliance, effect_variance: Tensor) -> dict[str, Any]:
        """Return the members on reliance. Where no draws were evaluated, the linear effects' variance serves."""
        sets, clusters = self.features.sets, reliance.clusters
        linear = sets.sums(effect_variance)
        own = reliance.root_variance.cpu() + linear * ~reliance.has_posterior.cpu()
        joint = reliance.joint.root_variance.cpu()
        if reliance.joint.by_draw.shape[1] == 1:
            joint = joint + linear.new_tensor([float(linear[members].min()) for members in clusters])
        singles = with_interval(reliance.by_output.sum(1).cpu(), own) / reliance.variance
        return {
            "reliance": singles[:, 0].contiguous(),
            "reliance_interval": singles[:, 1:].contiguous(),
            "cluster_names": tuple(tuple(self.features.names[i] for i in members) for members in clusters),
            "cluster_reliance": with_interval(reliance.joint.reliance.sum(1).cpu(), joint) / reliance.variance,
        }

    def _features_of(self, terms: Iterable[list[int]], codes: set[int]) -> tuple[set[int], set[tuple[int, int]]]:
        """Return the curved features and the interacting pairs. A product within one group curves it."""
        sets = self.features.sets
        curved: set[int] = set()
        pairs: set[tuple[int, int]] = set()
        for factors in terms:
            for owners in itertools.product(*(sets.owner[sets.column == j].tolist() for j in factors)):
                distinct = sorted(set(owners))
                pairs.update(itertools.combinations(distinct, 2))
                curved.update(distinct if len(distinct) == 1 and not codes.issuperset(factors) else ())
        return curved, pairs

    def _require_ranking(self, kld: Tensor, scored: Tensor) -> None:
        if not scored.any():
            raise ValueError("Every feature is nullified or constant, so none is left to rank. Nullify fewer.")
        if not kld.isfinite().all():
            raise ValueError("The divergences overflowed float64. Rescale X and f to more moderate units.")
        if not kld.any():
            raise ValueError(f"Every KL divergence is zero, so RATE is undefined. {self.method.if_all_zero}")
