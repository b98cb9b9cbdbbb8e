"""Makes `format-<n>.tar.xz` here: real audits, run through pytest by the gnnguard_audit that is on the path.

    python tests/golden/make.py

Run it once for each new format. The archive stands for what users have stored, so it is never made again.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from shutil import copy

import owner
import safetensors.torch
import torch

from gnnguard_audit.evidence import keys
from gnnguard_audit.findings.report import FORMAT

HERE = Path(__file__).parent
AUDIT_SEED, OWNER_SEED, RIVAL_SEED = 6180339887498948482, 3094817265, 2718093645
# By the name of its data: the task, and the class of its model.
OWNERS = {
    "nodes": ("node-classification", "Classifier"),
    "links": ("link-prediction", "Linker"),
    "graphs": ("graph-classification", "Pooler"),
    "pairs": ("graph-matching", "Matcher"),
}
STOCK = f'architecture = {{ kind = "gcn", hidden = {owner.HIDDEN} }}\n'
STOCK_RECIPE = f"{STOCK}training = {{ epochs = 25, lr = 0.05 }}\n"
SEED = f"seed = {OWNER_SEED}\n"


def recipe(data):
    return f'build = "owner.py:{OWNERS[data][1]}"\ntrain = "owner.py:train_{data}"\n'


def spec(name, data, target, ownership, more=None, weights="target", tail=""):
    """Each has a pruned copy and a rival for suspects. `more` names other classes to hold the weights."""
    task, build = OWNERS[data]
    suspects = {"thief": (f"pruned-{weights}", build), "rival": ("rival", build)}
    suspects |= {kind.lower(): (weights, kind) for kind in more or ()}
    tables = "".join(
        f'[[suspects]]\nname = "{suspect}"\nfile = "{data}/{file}.safetensors"\nbuild = "owner.py:{kind}"\n'
        for suspect, (file, kind) in suspects.items()
    )
    return name, (
        f'task = "{task}"\nseed = {AUDIT_SEED}\n[data]\nload = "owner.py:{data}"\n'
        f'[target]\nfile = "{data}/{weights}.safetensors"\n{target}'
        f'[ownership]\npirates = 8\nindependents = 8\nsteps = 5\nfingerprint = "{name}.fingerprint"\n'
        f"{ownership}\n{tables}{tail}"
    )


SPECS = dict(
    [
        spec(
            "nodes",
            "nodes",
            STOCK_RECIPE + SEED,
            "alpha = 0.1",
            ["Classifier", "Labels", "Renumbered", "Embeddings", "Diverged"],
            tail='[[suspects]]\nname = "lost"\nfile = "lost.onnx"\n[privacy]\nmodels = 8\nmax_auc = 0.99\n',
        ),
        spec(
            "links",
            "links",
            recipe("links") + "private_recipe = true\n" * (FORMAT == 1),
            "alpha = 0.125\nqueries = 600",
            ["LinkLabels"],
        ),
        spec("graphs", "graphs", recipe("graphs") + SEED, "alpha = 0.1\nqueries = 400"),
        spec("pairs", "pairs", recipe("pairs"), "alpha = 0.125\nqueries = 600", ["Magnified"]),
        spec("no-recipe", "nodes", STOCK, "queries = 200", ["Classifier", "Labels"]),
        spec("seed-42", "nodes", STOCK_RECIPE + "seed = 42\n", "alpha = 0.1\nqueries = 200", weights="42"),
        spec("stages", "nodes", STOCK_RECIPE + "selected_from = 2\n", "alpha = 0.019\nqueries = 200"),
    ]
)


def make_models(folder):
    for data, (_, build) in OWNERS.items():
        (folder / data).mkdir()
        for name, seed in {"target": OWNER_SEED, "rival": RIVAL_SEED, "42": 42}.items():
            torch.manual_seed(seed)
            model = getattr(owner, build)()
            getattr(owner, f"train_{data}")(model, getattr(owner, data)())
            weights = model.state_dict()
            pruned = {key: value * (value.abs() > 0.05) for key, value in weights.items()}
            safetensors.torch.save_file(weights, folder / data / f"{name}.safetensors")
            safetensors.torch.save_file(pruned, folder / data / f"pruned-{name}.safetensors")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, mode=0o644, deep=False)


def main(folder):
    copy(HERE / "owner.py", folder)
    make_models(folder)
    for name, text in SPECS.items():
        (folder / f"{name}.audit.toml").write_text(text)
    keys.generate(folder / "auditor.key")
    # Its status says nothing here: a suspect that is not cleared fails its test.
    flags = ["--gnnguard-key=auditor.key", "--gnnguard-workers=1", "--tb=no"]
    subprocess.run([sys.executable, "-m", "pytest", *flags], cwd=folder, check=False)
    kept = ["*.pub", "*.py", "*.toml", "*/*.safetensors", "reports/*/*", "*.fingerprint", "*/*.bundle"]
    with tarfile.open(HERE / f"format-{FORMAT}.tar.xz", "x:xz", preset=9) as archive:
        for path in (path for pattern in kept for path in sorted(folder.glob(pattern))):
            archive.add(path, path.relative_to(folder), filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
