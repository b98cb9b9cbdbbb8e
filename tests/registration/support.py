"""Small projects to register, and the command as a user runs it."""

import contextlib
import io

from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.cli import main
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec
from tests.projects import TINY, Ran

SPEC, RECORD, SECRETS = "own.audit.toml", "own.record.json", "gnnguard-secrets.toml"
TARGET = "models/target.safetensors"
RECIPE = """
import torch
from torch_geometric.nn import GCN

from gnnguard_audit.data.generated import node_graph


def load():
    data = node_graph(120, features=40, classes=3)
    # in load
    return data


def build():
    # in build
    return GCN(40, 16, 2, 3, dropout=0.2)


def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(8):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
"""
OWN_CODE = 'build = "recipe.py:build"\ntrain = "recipe.py:train"\n'
ARCHITECTURE = 'architecture = { kind = "gcn", hidden = 16, dropout = 0.2 }\n'
BUILT_IN = f"{ARCHITECTURE}training = {{ epochs = 8, lr = 0.05 }}\n"
COPY = f'\n[[suspects]]\nname = "copy"\nfile = "{TARGET}"\n{ARCHITECTURE}expect = "derived"\n'


def project(folder, recipe=BUILT_IN, file=TARGET, in_load="", in_build=""):
    folder.mkdir(exist_ok=True)
    (folder / "recipe.py").write_text(RECIPE.replace("# in load", in_load).replace("# in build", in_build))
    head = 'task = "node-classification"\n[data]\nload = "recipe.py:load"\n'
    (folder / SPEC).write_text(f'{head}[target]\nfile = "{file}"\n{recipe}{TINY}')
    return folder


def gnnguard(folder, *arguments):
    output = io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main(list(map(str, arguments)))
    return Ran(status, output.getvalue())


def register(folder, *arguments):
    return gnnguard(folder, "register", SPEC, *arguments)


def registered(folder, *arguments):
    ran = register(folder, *arguments)
    assert ran.status == 0, ran.output
    return folder


@contextlib.contextmanager
def opened(folder):
    """The case that an audit of the project starts from."""
    request = Request.of(read_spec(folder / SPEC, needs_tests=False), "own", folder)
    with contextlib.closing(Audit(request, Runtime(cache=folder / ".gnnguard-cache", workers=1))) as audit:
        yield audit.open()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def flipped(content, place):
    changed = bytearray(content)
    changed[place] ^= 1
    return bytes(changed)


def contents(folder):
    """Of the user's files."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".gnnguard-cache" not in path.parts}
