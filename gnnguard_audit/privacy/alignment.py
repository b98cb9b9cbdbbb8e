"""How the tangent kernel lines up with the graph and with the labels, as training goes on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Generator, Tensor
from torch_geometric.nn import MessagePassing

from gnnguard_audit.core.dataset import Labels
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.sampling import within_reach
from gnnguard_audit.findings.privacy import Alignment
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.privacy.design import Cohort, Design
from gnnguard_audit.privacy.kernel import tangent_kernel
from gnnguard_audit.privacy.steering import snapshots
from gnnguard_audit.recipes.owner_run import OwnerRun
from gnnguard_audit.surrogates.fit import Fit

SAMPLE = 256
STEPS = (0, 4, 16, 64, 256, 1024, 4096)
FINISHED = -1
COLUMNS_AT_ONCE = 32


def alignment(first: Tensor, second: Tensor) -> float:
    """⟨K₁, K₂⟩ / (‖K₁‖ ‖K₂‖), in the Frobenius inner product; 0 if either is zero."""
    return float(((first * second).sum() / (first.norm() * second.norm())).nan_to_num())


def centred(kernel: Tensor) -> Tensor:
    return kernel - kernel.mean(0) - kernel.mean(1, keepdim=True) + kernel.mean()


def alignments(pool: Pool, design: Design, model: ModelJob, sample: int = SAMPLE) -> tuple[Alignment, ...]:
    """Along one run of a recipe, or for a model that is given."""
    job = (AlignOwner if isinstance(model, OwnerRun) else Align)(model, design, sample)
    [result] = pool.results([job], "Measuring the tangent kernel")
    return tuple(
        Alignment(
            step=None if step == FINISHED else int(step),
            target=target,
            graph=graph[0] if graph else None,
            graph_centred=graph[1] if graph else None,
        )
        for step, target, *graph in result["rows"].tolist()
    )


@dataclass(frozen=True)
class Align(Job):
    """A row for each stage: its step, and its alignments. The built-in loop stopped early is a stage."""

    model: ModelJob
    design: Design
    sample: int

    def needs(self) -> Sequence[Job]:
        return list(self._stages().values())

    def run(self, context: JobContext) -> Result:
        return Result(
            self.measure({step: context.result(job) for step, job in self._stages().items()}, context)
        )

    def measure(self, stages: dict[int, Tensors], context: JobContext) -> Tensors:
        cohort = self.design.cohort(context.dataset)
        dataset = cohort.dataset
        labels = _sample(cohort, self.sample, generator("kernel", self.design.seed))
        query, targets = (
            within_reach(cohort.graph.asking(labels.items)),
            dataset.head.targets(labels.y).double(),
        )
        rows, graphs = [], None
        for step, weights in stages.items():
            model = Checkpoint(self.model.blueprint, weights).load(dataset, context.device)
            kernel = tangent_kernel(model, query).cpu().double()
            row = [step, alignment(kernel, targets @ targets.T)]
            if cohort.membership.on_nodes:
                depth = sum(isinstance(part, MessagePassing) for part in model.module.modules())
                graphs = graphs or _graph_kernels(query, max(1, depth))
                row += [alignment(kernel, graphs[0]), alignment(centred(kernel), centred(graphs[1]))]
            rows.append(row)
        return {"rows": torch.tensor(rows, dtype=torch.double)}

    def _stages(self) -> dict[int, ModelJob]:
        stages: dict[int, ModelJob] = {}
        if isinstance(fit := self.model, Fit):
            for step in (step for step in STEPS if step < fit.training.epochs):
                stages[step] = replace(fit, training=replace(fit.training, epochs=step, keep="last"))
        return {**stages, FINISHED: self.model}


@dataclass(frozen=True)
class AlignOwner(Align):
    """The owner's loop cannot be stopped early, so its weights are copied as it runs."""

    trains = True

    def needs(self) -> Sequence[Job]:
        return ()

    def run(self, context: JobContext) -> Result:
        assert isinstance(self.model, OwnerRun)
        stages, finished = snapshots(self.model, context, STEPS)
        return Result(self.measure({**stages, FINISHED: finished.tensors}, context), finished.epochs)


def _sample(cohort: Cohort, count: int, rng: Generator) -> Labels:
    """Nodes are drawn as the ends of random edges: a uniform sample of a large graph holds no edge."""
    labelled, graph = cohort.dataset.labelled, cohort.graph
    order = torch.randperm(len(labelled), generator=rng)
    if cohort.membership.on_nodes:
        row = torch.full((graph.nodes,), -1).index_put((labelled.items[:, 0],), torch.arange(len(labelled)))
        ends = row[graph.edge_index.T]
        ends = ends[(ends >= 0).all(1)]
        order = torch.cat([ends[torch.randperm(len(ends), generator=rng)[:count]].flatten(), order[:count]])
    return labelled[torch.tensor(list(dict.fromkeys(order.tolist()))[:count])]


def _graph_kernels(query: Query, depth: int) -> tuple[Tensor, Tensor]:
    """Among the items: A, and the normalised A with self-loops to the power of twice the depth."""
    nodes, (source, target) = query.items[:, 0].numpy(), query.edge_index.numpy()
    plain = sparse.csr_array((np.ones(len(source)), (target, source)), shape=(query.nodes, query.nodes))
    plain = (plain + plain.T).sign()
    looped = (plain + sparse.eye_array(query.nodes)).sign()
    scale = sparse.diags_array(looped.sum(1) ** -0.5)
    step, blocks = (scale @ looped @ scale).tocsr(), []
    for columns in np.array_split(nodes, -(-len(nodes) // COLUMNS_AT_ONCE)):
        block = step[columns].toarray().T
        for _ in range(2 * depth - 1):
            block = step @ block
        blocks.append(block[nodes])
    return torch.from_numpy(plain[nodes][:, nodes].toarray()), torch.from_numpy(np.hstack(blocks))
