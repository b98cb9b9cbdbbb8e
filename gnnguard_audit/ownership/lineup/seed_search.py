"""Finding the seed that drew a model's first weights, with no training.

Trained weights still correlate with the first ones, which are a stretch of their seed's random stream. A
spare twin shows where in the stream each matrix lies, and how much of it survives training. The target's
weights are laid out in the same way, and an FFT correlates them with a seed's stream at every offset at once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result

STREAM = 1 << 20  # the draws in which a matrix is looked for
FEWEST, MOST = 32, 1 << 14  # of a matrix's weights
# In standard deviations: at any offset, and at the spare twin's own. Over all the seeds that are searched, a
# secret start passes either with a chance of about 1 in 2,000.
SHIFTED, ALIGNED = 7.0, 5.5
ALIGNED_FEW = 4.5  # for the few seeds that are searched without a span
LOOSE = 7.5  # for a search that tries several matrices


TORCH = "torch"
NUMPY_STREAMS: dict[str, Callable[[int], Callable[[int], np.ndarray]]] = {
    "RandomState, uniform": lambda seed: np.random.RandomState(seed).random_sample,
    "RandomState, normal": lambda seed: np.random.RandomState(seed).standard_normal,
    "Generator, uniform": lambda seed: np.random.default_rng(seed).random,
    "Generator, normal": lambda seed: np.random.default_rng(seed).standard_normal,
}


def _uniform_draws(weights: Tensor) -> Tensor:
    return weights.argsort().argsort() / len(weights)


def _normal_draws(weights: Tensor) -> Tensor:
    """Torch turns each 16 uniform draws into 16 normal ones by the Box-Muller transform, which this
    undoes."""
    cosine, sine = (
        (weights / weights.std().clamp(min=1e-30))[: len(weights) // 16 * 16].view(-1, 2, 8).unbind(1)
    )
    radius, angle = -torch.expm1(-(cosine**2 + sine**2) / 2), sine.atan2(cosine) / math.tau % 1
    return torch.stack([radius, angle], 1).flatten()


@dataclass(frozen=True)
class _Placed:
    name: str
    offset: int
    draws: Callable[[Tensor], Tensor]
    survival: float  # the correlation of the spare twin's trained weights with its first ones


@dataclass(frozen=True)
class Template(Job):
    """The target's weights as the draws that they would have come from. Empty where torch's CPU generator did
    not draw the first weights."""

    first: Job  # the spare twin's first weights
    spare: ModelJob
    seed: int  # the spare twin's
    target: ModelJob

    def needs(self) -> Sequence[Job]:
        return [self.first, self.spare, self.target]

    def run(self, context: JobContext) -> Result:
        stream, target = _stream(self.seed, STREAM), context.result(self.target)
        template = torch.zeros(STREAM)
        first = [weights for weights in context.result(self.first).values() if weights.is_floating_point()]
        for placed in filter(
            None, (_place(weights, context.result(self.spare), stream) for weights in first)
        ):
            draws = _unit_variance(placed.draws(_head(target[placed.name])))
            template[placed.offset : placed.offset + len(draws)] = placed.survival * draws
        used = template.nonzero()[:, 0]
        return Result({"template": template[: int(used[-1]) + 1 if len(used) else 0]})


@dataclass(frozen=True)
class Search(Job):
    """How strongly each seed shows in the target: 1 or more is a find.

    With a `span`, only the most telling stretch of that many draws is used, and offsets reach about as far.
    Without one they reach over at least half a million draws, or over `reach` if that is more.
    """

    template: Template
    seeds: tuple[int, ...]
    span: int | None = None
    reach: int = 0

    def needs(self) -> Sequence[Job]:
        return [self.template]

    def run(self, context: JobContext) -> Result:
        template = context.result(self.template)["template"]
        if not len(template):
            return Result({"strength": torch.zeros(len(self.seeds))})
        start = _most_telling(template, self.span) if self.span else int(template.nonzero()[0])
        stretch = F.normalize(template[start : start + (self.span or STREAM)], dim=0)
        size = 4 * self.span if self.span else 1 << (start + len(stretch) + STREAM // 2).bit_length()
        # A script may also make fewer draws than the recipe does.
        begin = max(0, start - self.span) if self.span else 0
        correlate, strengths = _correlator(stretch, size), []
        aligned = ALIGNED if self.span else ALIGNED_FEW
        for seeds in torch.tensor(self.seeds, dtype=torch.uint64).split(max(1, STREAM // 2 // size)):
            z = correlate(torch.stack([_stream(seed, begin + size, begin) for seed in seeds.tolist()]))
            strengths.append(torch.maximum(z.amax(1) / SHIFTED, z[:, start - begin] / aligned))
        found = torch.cat(strengths)
        for place, seed in enumerate(self.seeds if self.reach > size else ()):
            windows = _stream(seed, self.reach).unfold(0, size, size - len(stretch))
            found[place] = max(found[place], *(correlate(window).max() / SHIFTED for window in windows))
        return Result({"strength": found})


@dataclass(frozen=True)
class LooseSearch(Job):
    """As `Search`, where nothing says how the model was built. Each matrix is looked for on its own, as it is
    and transposed, in the first `draws` of each seed."""

    templates: tuple[Tensor, ...]
    seeds: tuple[int, ...]
    draws: int
    source: str = TORCH

    @staticmethod
    def in_numpy(weights: Tensors, seeds: tuple[int, ...]) -> list[LooseSearch]:
        quick = LooseSearch.quick(weights, tuple(seed % 2**32 for seed in seeds))
        return [replace(quick, source=source) for source in NUMPY_STREAMS]

    @staticmethod
    def thorough(weights: Tensors, names: Sequence[str], seeds: tuple[int, ...]) -> LooseSearch:
        templates = _templates([weights[name] for name in names], 6, (_uniform_draws, _normal_draws))
        return LooseSearch(templates, seeds, min(_draws_for(weights, STREAM // 8), 4 * STREAM))

    @staticmethod
    def quick(weights: Tensors, seeds: tuple[int, ...]) -> LooseSearch:
        templates = _templates(list(weights.values()), 2, (_uniform_draws,))
        return LooseSearch(templates, seeds, min(_draws_for(weights, MOST), STREAM // 4))

    def run(self, context: JobContext) -> Result:
        correlators = [_correlator(F.normalize(draws, dim=0), self.draws) for draws in self.templates]
        strengths = []
        for seeds in torch.tensor(self.seeds, dtype=torch.uint64).split(max(1, STREAM // 2 // self.draws)):
            streams = torch.stack([self._stream(seed) for seed in seeds.tolist()])
            found = [correlate(streams).amax(1) / LOOSE for correlate in correlators]
            strengths.append(torch.stack([torch.zeros(len(seeds)), *found]).amax(0))
        return Result({"strength": torch.cat(strengths)})

    def _stream(self, seed: int) -> Tensor:
        if self.source == TORCH:
            return _stream(seed, self.draws)
        return _unit_variance(torch.from_numpy(NUMPY_STREAMS[self.source](seed)(self.draws)).float())


def _templates(
    tensors: Sequence[Tensor], count: int, forms: Sequence[Callable[[Tensor], Tensor]]
) -> tuple[Tensor, ...]:
    """Of the largest matrices."""
    matrices = [tensor for tensor in tensors if tensor.dim() >= 2 and tensor.numel() >= FEWEST]
    largest = sorted(matrices, key=torch.numel, reverse=True)[:count]
    return tuple(_unit_variance(form(_head(way))) for m in largest for way in (m, m.mT) for form in forms)


def _draws_for(weights: Tensors, earlier: int) -> int:
    """PyG's layers draw their weights twice. `earlier` draws may come before them."""
    return 1 << (2 * sum(map(torch.numel, weights.values())) + earlier).bit_length()


def _place(first: Tensor, trained: Tensors, stream: Tensor) -> _Placed | None:
    names = [name for name, weights in trained.items() if weights.shape == first.shape]
    if first.numel() < FEWEST or not names or first.min() == first.max():
        return None
    for form in (_uniform_draws, _normal_draws):
        draws = _unit_variance(form(_head(first)))
        fit = _correlator(draws, STREAM)(stream)
        offset = int(fit.argmax())
        if _unit_variance(stream[offset : offset + len(draws)]) @ draws > 0.95 * len(draws):
            # The optimizer's parameters have no names, so each is the trained matrix that is most like it.
            survivals = {name: float(_unit_variance(form(_head(trained[name]))) @ draws) for name in names}
            name = max(names, key=survivals.__getitem__)
            return _Placed(name, offset, form, max(0.0, survivals[name] / len(draws)))
    return None


def _most_telling(template: Tensor, span: int) -> int:
    """Where that stretch begins. A late one counts for less, since every draw before it has to be made."""
    power = F.pad(template.double().square().cumsum(0), (1, 0))
    starts = torch.arange(len(template))
    return int(
        ((power[(starts + span).clamp(max=len(template))] - power[starts]) / (1 + starts / 2**18)).argmax()
    )


def _correlator(values: Tensor, size: int) -> Callable[[Tensor], Tensor]:
    """From [..., size] streams to their products with the values at each offset."""
    spectrum = scipy.fft.rfft(values.numpy(), size).conj()

    def correlate(streams: Tensor) -> Tensor:
        # SciPy keeps its plan between calls, which makes it several times as fast here as torch.
        products = scipy.fft.irfft(scipy.fft.rfft(streams.numpy()) * spectrum, size)
        return torch.from_numpy(products[..., : size - len(values) + 1])

    return correlate


def _stream(seed: int, stop: int, start: int = 0) -> Tensor:
    """A seed's uniform draws, with mean 0 and variance 1."""
    return (torch.rand(stop, generator=torch.Generator().manual_seed(seed))[start:] - 0.5) * math.sqrt(12)


def _head(weights: Tensor) -> Tensor:
    return weights.flatten()[:MOST].float().nan_to_num()


def _unit_variance(values: Tensor) -> Tensor:
    return F.normalize(values - values.mean(), dim=0) * math.sqrt(len(values))
