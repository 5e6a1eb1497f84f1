"""Draw RATE's three steps for a small Gaussian process: the picture in docs/method.md."""

import torch
from matplotlib import pyplot

import rate_torch as rt
from rate_torch.models import BKRR

torch.manual_seed(0)
X = torch.randn(60, 4)
model = BKRR().fit(X, X[:, 0] + 0.5 * X[:, 1] + 0.6 * torch.randn(60))
figure, (functions, effects, shares) = pyplot.subplots(1, 3, figsize=(11, 3), layout="constrained")
BLUE = "#1f5fa8"

grid = torch.linspace(-2, 2, 50)
functions.plot(grid, model.draw(grid[:, None] * torch.eye(4)[0], 30).T, color=BLUE, alpha=0.25, linewidth=1)
functions.set(title="1. The posterior holds many functions", xlabel="x0", ylabel="f")

slopes = rt.core.effect_size_analog(model.draw(n_draws=2000), X)
effects.violinplot(slopes.numpy(), range(4), showextrema=False)
effects.axhline(0, color="#c2410c", linewidth=1)
effects.set(title="2. Each gives every input an effect", ylabel="Effect")

result = rt.explain(model, X)
shares.bar(range(4), result.rate, color=BLUE)
shares.set(title="3. RATE: how far each is from none", ylabel="Share")

for ax in (functions, effects, shares):
    ax.spines[["top", "right"]].set_visible(False)
for ax in (effects, shares):
    ax.set_xticks(range(4), result.names)
figure.savefig("method.png", dpi=110)
