"""A suspect behind a Python function. Its kept answers are used only while it still gives them."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.core.model import Replies
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.binding.roles import is_named
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.health import PROBES, REPEATED
from gnnguard_audit.services.change import unchanged
from gnnguard_audit.services.kept import Kept
from gnnguard_audit.services.remote import NODE_INDEX, Answer, Remote, ServiceCall, rows_of
from gnnguard_audit.usercode.base import Code

# The least that is asked again of each earlier run's answers. A few labels would fit many models.
CHECKED_CALLS, CHECKED_ROWS = 2, 256

Fresh = Callable[[ServiceCall], Answer | AuditError]


class Service(Remote):
    def __init__(self, name: str, code: Code, dataset: Dataset, folder: Path) -> None:
        super().__init__(dataset, code)
        self.code, self.kept = code, Kept(folder, name, code.digest)

    def consult(
        self, queries: Mapping[str, Query], budget: int | None = None, telling: Sequence[str] = ()
    ) -> Replies:
        try:
            wanted = self.requests(queries, self._gives_every_node())
        except AuditError as error:
            return Replies(dict.fromkeys(queries, error), 0, 0, fresh_calls=0)
        requests, now = _affordable(wanted, budget), time.time()
        called: dict[str, Answer | AuditError] = {}
        spent: dict[str, int] = {}

        def fresh(request: ServiceCall) -> Answer | AuditError:
            """No request is sent twice, so a check that finds a change is part of asking afresh."""
            if request.name not in called:
                if budget and sum(spent.values()) + request.rows > budget:
                    return self._over(budget, request)
                spent[request.name] = request.rows
                try:
                    output = self._call(request)
                    spent[request.name] = self.count(request, output)
                    self.read(request, output)
                    called[request.name] = Answer(output, now)
                except AuditError as error:
                    called[request.name] = error
            return called[request.name]

        answers: dict[str, Answer | AuditError] = {**self._confirmed(requests, telling, fresh)}
        for request in requests.values():
            if request.name not in answers:
                answers[request.name] = answer = fresh(request)
                if isinstance(answer, Answer):
                    self.kept.write(request.name, answer)
        made = {p: r for p, r in requests.items() if r.name in called or isinstance(answers[r.name], Answer)}
        replies = self.replies(made, answers, len(called))
        unsent = {p: self._over(budget, r) for p, r in wanted.items() if budget and p not in made}
        # Health probes that a budget does not cover are left out, and are no sign of breakage.
        unsent = {p: error for p, error in unsent.items() if p in requests or p not in PROBES}
        return replace(replies, answers={**replies.answers, **unsent})

    def _confirmed(
        self, requests: Mapping[str, ServiceCall], telling: Sequence[str], fresh: Fresh
    ) -> dict[str, Answer]:
        """The kept answers that the service still gives. It may have changed between any two earlier runs,
        so some of each run's requests are sent again."""
        order = [*(requests[probe] for probe in telling if probe in requests), *requests.values()]
        distinct = {request.name: request for request in order}
        kept = {name: answer for name in distinct if (answer := self.kept.read(name))}
        confirmed = {}
        for run in sorted({answer.time for answer in kept.values()}):
            own = {name: answer for name, answer in kept.items() if answer.time == run}
            repeat = self._repeat(requests, own)
            if all(
                self._same(request, own[request.name], fresh(request), repeat)
                for request in _sample([distinct[name] for name in own])
            ):
                confirmed.update(own)
        return confirmed

    def _repeat(
        self, requests: Mapping[str, ServiceCall], kept: Mapping[str, Answer]
    ) -> tuple[Tensor, Tensor] | None:
        """The answers to the repeated health probe, and those to the same items of the first query."""
        first, again = next(iter(requests.values())), requests.get(REPEATED)
        if again is None or first.name == again.name or not {first.name, again.name} <= kept.keys():
            return None
        one, other = (self.read(request, kept[request.name].output) for request in (first, again))
        return one[: len(other)], other

    def _same(
        self,
        request: ServiceCall,
        kept: Answer,
        fresh: Answer | AuditError,
        repeat: tuple[Tensor, Tensor] | None,
    ) -> bool:
        if isinstance(fresh, AuditError):
            return False
        old, new = (a.output.reshape(self.count(request, a.output), -1) for a in (kept, fresh))
        return unchanged(old, new, repeat)

    def _gives_every_node(self) -> bool:
        """Whether the function cannot be told which nodes, or which pairs of nodes, are asked for."""
        with self.code.reporting(), self.code.active() as function:
            names = list(inspect.signature(function).parameters)
        if self.classifies_nodes:
            return NODE_INDEX not in names
        graph = ("x", "edge_index", "edge_type", *EDGE_VALUES)
        return self.dataset.level.unit == "node" and all(any(is_named(n, r) for r in graph) for n in names)

    def _over(self, budget: int, request: ServiceCall) -> AuditError:
        cause = (
            f"it gives a row for every node, {request.rows:,} in this call, which would go past"
            f" `queries` = {budget}"
        )
        index, items = (NODE_INDEX, "nodes") if self.classifies_nodes else ("edge_label_index", "pairs")
        remedy = f"Make it take `{index}` and return the rows of those {items} alone, or raise `queries`."
        return AuditError(self.code, cause, remedy)

    def _call(self, request: ServiceCall) -> Tensor:
        inputs = {name: value.clone() for name, value in request.arguments.items()}
        asked = {NODE_INDEX: inputs.pop(NODE_INDEX)} if NODE_INDEX in inputs else {}
        with self.code.reporting(), self.code.active() as function:

            def forward(*values: Any, **named: Any) -> Any:
                output = function(*values, **named, **asked)
                if request.query.schema.typed and isinstance(output, Mapping):
                    return {kind: self.numbers(part) for kind, part in output.items()}
                return self.numbers(output)

            others = [p for p in inspect.signature(function).parameters.values() if p.name not in asked]
            if [parameter.kind for parameter in others] == [inspect.Parameter.VAR_KEYWORD]:
                return self.numbers(function(**inputs, **asked))
            forward.__signature__ = inspect.Signature(others)  # type: ignore[attr-defined]
            client = nn.Module()
            client.forward = forward
            return call(client, inputs, self.dataset.head.width, replace(request.query.schema, absent=()))


def _affordable(requests: Mapping[str, ServiceCall], budget: int | None) -> dict[str, ServiceCall]:
    """Each probe in turn if it still fits, and the health probes if they all do."""
    parts = [{probe: request} for probe, request in requests.items() if probe not in PROBES]
    parts.append({probe: request for probe, request in requests.items() if probe in PROBES})
    taken: dict[str, ServiceCall] = {}
    for part in parts:
        if budget is None or rows_of(taken | part) <= budget:
            taken |= part
        elif not taken:  # the first shows whether the suspect does the task, and no verdict can do without
            break
    return taken


def _sample(requests: Sequence[ServiceCall]) -> Sequence[ServiceCall]:
    count = CHECKED_CALLS
    while count < len(requests) and sum(request.rows for request in requests[:count]) < CHECKED_ROWS:
        count += 1
    return requests[:count]
