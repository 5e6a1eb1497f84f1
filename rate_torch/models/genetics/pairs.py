"""Pairs of markers that interact: a screen of all pairs by matrix products, then exact tests of the leaders."""

import functools
import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch._base.memory import require_memory
from rate_torch._base.progress import Progress
from rate_torch.engine.processes import Processes
from rate_torch.linalg.design import unit_columns
from rate_torch.models.genetics.association import Association
from rate_torch.models.genetics.departures import Departures
from rate_torch.models.genetics.genome import Genome, dominance
from rate_torch.models.genetics.null import Tests


@dataclass(frozen=True)
class _Screen:
    """What suits a kind of device: the most samples × columns², the columns of one tile, and their precision."""

    work: float
    tile: int
    dtype: torch.dtype


#: The work takes some ten seconds on two cores, and should take about that on a large GPU.
_ON_CPU, _ON_GPU = _Screen(1e12, 512, torch.float32), _Screen(1e15, 8192, torch.bfloat16)

#: Dominance doubles the columns. It is included if the work then stays below this share of the most.
_CHEAP = 1 / 16

#: The pairs that involve dominance get this share of the level.
_DOMINANCE_LEVEL = 0.2


@dataclass(frozen=True)
class Pair:
    """``dominant`` says for each marker whether its heterozygosity interacts, rather than its dose."""

    markers: tuple[int, int]
    dominant: tuple[bool, bool]
    test: Tests


@dataclass(frozen=True)
class PairSearch:
    """The pairs found among ``n_markers``, and the threshold on the p-values of products of doses."""

    pairs: list[Pair]
    n_markers: int
    with_dominance: bool
    threshold: float


def search_pairs(
    association: Association, departures: Departures, most: int | None, try_dominance: bool, progress: Progress
) -> PairSearch:
    """Search the ``most`` markers with the strongest effects of their own. By default the device decides how many."""
    genome = association.genome
    n, device = len(genome.X), genome.X.device
    screen = _ON_GPU if device.type == "cuda" else _ON_CPU
    markers = association.tested
    most = most or int((screen.work * association.processes.count / n) ** 0.5)
    if len(markers) > most:
        markers = markers[association.tests.scores.cpu()[markers].topk(most).indices].sort().values
    try_dominance = try_dominance and n * (2 * len(markers)) ** 2 <= _CHEAP * screen.work
    work = f"The pairs of {len(markers):,} markers"
    require_memory(screen.dtype.itemsize * n * len(markers), device, work, "Search among fewer markers.")
    codes, tiles = _tiles(genome, markers, screen, try_dominance)
    # Linkage makes many pairs alike. It counts for one marker of the two only, since it helps less far out in the tail.
    independent = min(association.level / association.threshold / len(association.tested), 1)
    n_pairs = max(math.comb(len(markers), 2) * independent, 1)
    n_others = math.comb(len(codes), 2) - math.comb(len(markers), 2)
    threshold = association.level * (1 - _DOMINANCE_LEVEL * (n_others > 0)) / n_pairs

    z, partners = best_partners(tiles, departures.residual.to(screen.dtype), association.processes, progress)
    own = torch.arange(len(z))
    once = (partners[partners] != own) | (own < partners)
    candidates = codes[torch.stack([own, partners], 1).sort(1).values[once]]
    needed = torch.full((len(candidates),), -math.log10(threshold), dtype=torch.float64)
    needed[candidates[..., 1].any(1)] = math.log10(
        max(n_others * independent, 1) / (association.level * _DOMINANCE_LEVEL)
    )
    found = departures.independent(
        candidates,
        z[once].double(),
        needed,
        functools.partial(_terms, genome),
        lambda pair: not genome.are_linked(*pair[:, 0].tolist()),
    )
    pairs = [Pair(tuple(pair[:, 0].tolist()), tuple(pair[:, 1].bool().tolist()), test) for pair, test in found]
    return PairSearch(pairs, len(markers), n_others > 0, threshold)


def _tiles(genome: Genome, markers: Tensor, screen: _Screen, with_dominance: bool) -> tuple[Tensor, list[Tensor]]:
    """Return each column's marker and whether it codes dominance, and the columns as the rows of tiles."""
    codes, tiles = [], []
    for block in markers.split(screen.tile):
        doses = genome.doses(block)
        for kind, columns in enumerate([doses, dominance(doses)] if with_dominance else [doses]):
            columns, factors = unit_columns(columns)
            if (varies := factors > 0).any():
                tiles.append((columns.T[varies] * len(doses) ** 0.5).to(screen.dtype))
                codes.append(functional.pad(block[varies.cpu(), None], (0, 1), value=kind))
    return torch.cat(codes), tiles


def best_partners(
    tiles: list[Tensor], residual: Tensor, processes: Processes, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Return for each row of the tiles the largest z of its product with another, and which that is. On the CPU.

    z = Σ a b r / √Σ (a b r)², which takes two matrix products. Keeping one partner for each stops the many copies of a
    strong pair from crowding out the rest.
    """
    starts = [0, *itertools.accumulate(map(len, tiles))]
    best = residual.new_zeros(starts[-1])
    partners = torch.arange(starts[-1], device=residual.device)

    def keep(scores: Tensor, own: int, other: int) -> None:
        values, places = scores.max(1)
        rows = slice(starts[own], starts[own + 1])
        partners[rows] = torch.where(values > best[rows], places + starts[other], partners[rows])
        best[rows] = best[rows].maximum(values)

    with processes.together():
        for i in range(processes.rank, len(tiles), processes.count):
            weighted = tiles[i] * residual
            squares = weighted.square()
            for j in range(i + 1):
                scores = (weighted @ tiles[j].T).square_().div_((squares @ tiles[j].square().T).clamp_(min=1))
                keep(scores.fill_diagonal_(0) if i == j else scores, i, j)
                if i != j:
                    keep(scores.T, j, i)
            progress(((i + 1) / len(tiles)) ** 2)
    bests, theirs = map(torch.stack, zip(*processes.gather((best.float().cpu(), partners.cpu())), strict=True))
    values, ranks = bests.max(0)
    return values.sqrt(), theirs.gather(0, ranks[None])[0]


def _terms(genome: Genome, pairs: Tensor) -> Tensor:
    """Return the dose and the dominance of both markers, and then the product of the two codes that are named."""
    markers, places = pairs[..., 0].T.unique(return_inverse=True)
    codes = genome.codes(markers)
    first, second = codes[pairs[..., 1].T, places]
    return torch.cat([codes[:, places].flatten(0, 1), (first * second)[None]])
