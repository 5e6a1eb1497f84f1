"""From genotypes to a ranking of markers, beside the single-marker scan, on a simulated trait."""

import rate_torch as rt
from rate_torch import data
from rate_torch.models import GPRegression, Scan, variance_components

cleaned = data.prune(data.impute(data.filter_maf(data.simulate_genotypes(1000, 300), 0.1)))
print(*cleaned.report, sep="\n")
X = cleaned.X
trait = data.simulate_trait(X, h2=0.6, rho=0.5, scenario="II")
structure = data.principal_components(X, 5)

print(variance_components(X, trait.y).to_frame())
model = GPRegression().fit(X, trait.y, covariates=structure)
print(model.diagnostics())
result = rt.explain(model, X, names=cleaned.names)
print(result)

for name, scores in {"RATE": result.rate, "the scan": Scan().fit(X, trait.y, structure).scores}.items():
    print(f"Causal markers in the top 20 of {name}: {trait.causal[scores.topk(20).indices].sum()}")
