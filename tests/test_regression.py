"""What is particular to regression: values from files, missing ones, and any scale."""

import numpy as np
import pytest
import torch

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.pool.job import JobContext, QueryOnlyModel
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.surrogates.thefts import JobBuilder
from gnnguard_audit.tasks import get_task
from tests.support import SOURCES

TASK = "node-regression"


@pytest.mark.parametrize("cells", ["1.5;-1;;20", "1,5;-1;NA;20"])
def test_a_tables_values_are_read_and_an_empty_one_is_no_label(cells, tmp_path):
    rows = zip("abcd", cells.split(";"), ("train", "train", "test", "test"), strict=True)
    (tmp_path / "n.csv").write_text("id;target;split\n" + "\n".join(map(";".join, rows)))
    (tmp_path / "e.csv").write_text("source;target\na;b\n")
    dataset = load_dataset(TASK, DataSource(nodes="n.csv", edges="e.csv"), tmp_path)
    assert (dataset.train.y.tolist(), dataset.test.y.tolist()) == ([1.5, -1], [20])


def test_an_archives_whole_values_stay_values(tmp_path):
    np.savez(tmp_path / "g.npz", edge_index=[[0], [1]], y=[3, -1, np.nan, 7], train_idx=[0, 1])
    dataset = load_dataset(TASK, DataSource(file="g.npz"), tmp_path)
    assert (dataset.train.y.tolist(), dataset.test.y.tolist()) == ([3, -1], [7])
    assert dataset.source.y.dtype == torch.float32


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (torch.rand(299), "for each of the 300 items"),
        (torch.ones(300), "constant"),
        (torch.arange(300.0).where(torch.arange(300) > 50, torch.nan), "in `train_mask` and has no label"),
    ],
)
def test_values_that_cannot_be_audited_are_refused(y, cause):
    with pytest.raises(AuditError, match=cause):
        get_task(TASK).prepare(SOURCES[TASK]().update({"y": y}))


def test_the_audits_students_learn_a_teacher_on_any_scale():
    data = SOURCES[TASK]()
    dataset = get_task(TASK).prepare(data.update({"y": 5e4 + 1e3 * data.y}))
    teacher = QueryOnlyModel(Architecture(kind="gcn"), {"logits": dataset.source.y.nan_to_num(5e4)[:, None]})
    student = JobBuilder(dataset.task, 1).student(teacher, "sage")
    weights = student.run(JobContext(dataset, torch.device("cpu"), {teacher.digest: teacher.weights})).tensors
    answers = Checkpoint(student.blueprint, weights).load(dataset).ask(dataset.graph)
    assert dataset.head.score(answers, teacher.weights["logits"][:, 0]) > 0.95
