"""Least squares and the penalised regressions."""

from torch import Tensor

from rate_torch.core.steps import effect_size_analog
from rate_torch.models.linear.method import Adjusted, LinearMethod


class LeastSquares(LinearMethod):
    """Ordinary least squares, of least norm when p > n. A score is the size of a standardised effect."""

    def _fit(self, X: Adjusted, y: Tensor) -> tuple[Tensor, Tensor]:
        effects = effect_size_analog(y[None], X.dense())[0] * X.design.scaling.varies
        return effects.abs(), effects


class ElasticNet(LinearMethod):
    """scikit-learn's elastic net, with the penalty chosen by cross-validation. Scores are as for least squares.

    Args:
        l1_ratio: The lasso's share of the penalty.
        n_folds: For the cross-validation.
        seed: Seeds the folds.
    """

    def __init__(self, l1_ratio: float = 0.5, *, n_folds: int = 5, seed: int = 0) -> None:
        self.l1_ratio, self.n_folds, self.seed = l1_ratio, n_folds, seed

    def _fit(self, X: Adjusted, y: Tensor) -> tuple[Tensor, Tensor]:
        from sklearn.linear_model import ElasticNetCV
        from sklearn.model_selection import KFold

        folds = KFold(self.n_folds, shuffle=True, random_state=self.seed)
        shortest = 1e-2 if X.design.width >= len(y) else 1e-3  # a path that nears interpolation is slow and useless
        model = ElasticNetCV(l1_ratio=self.l1_ratio, cv=folds, eps=shortest, max_iter=5000, random_state=self.seed)
        effects = y.new_tensor(model.fit(X.dense().cpu().numpy(), y.cpu().numpy()).coef_)
        return effects.abs(), effects


class Lasso(ElasticNet):
    """The elastic net with only its ℓ₁ penalty."""

    def __init__(self, *, n_folds: int = 5, seed: int = 0) -> None:
        super().__init__(1.0, n_folds=n_folds, seed=seed)
