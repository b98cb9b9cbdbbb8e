"""A record outlives the release that wrote it, so its hashes and commitments must never change."""

import shutil
from pathlib import Path

import safetensors.torch
import torch

from tests.registration.support import OWN_CODE, RECORD, SECRETS, SPEC, TARGET, opened

RECIPE = b"""
import torch
from torch_geometric.data import Data


class Model(torch.nn.Linear):
    def forward(self, x, edge_index):
        return super().forward(x)


def load():
    nodes = torch.arange(40)
    x, edges = torch.stack([nodes % 2, nodes % 5], 1).float(), torch.stack([nodes, nodes.roll(1)])
    return Data(x=x, edge_index=edges, y=nodes % 2, train_mask=nodes < 20)


def build():
    return Model(2, 2, bias=False)


def train(model, data):
    torch.nn.functional.cross_entropy(model(data.x, data.edge_index), data.y).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
"""


def write_project(folder):
    (folder / "models").mkdir()
    (folder / "recipe.py").write_bytes(RECIPE)
    safetensors.torch.save_file({"weight": torch.eye(2)}, folder / TARGET)
    head = 'task = "node-classification"\nseed = 0\n[data]\nload = "recipe.py:load"\n'
    (folder / SPEC).write_text(f'{head}[target]\nfile = "{TARGET}"\n{OWN_CODE}seed = 2093417785\n')
    (folder / SECRETS).write_text(f'salt = "{"5a" * 32}"\n')


def test_a_stored_record_of_format_1_still_fits(tmp_path):
    write_project(tmp_path)
    shutil.copyfile(Path(__file__).with_name("format-1.record.json"), tmp_path / RECORD)
    with opened(tmp_path) as case:
        assert case.target.registered.dated
