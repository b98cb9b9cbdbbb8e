"""What `gnnguard init` writes."""

import shutil
import tempfile
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.settings.secrets_file import SecretsFile, new_seed

SPEC = "example.audit.toml"
# The spec is kept under another name, so that pytest does not collect it where it lies.
_TEMPLATES = {SPEC: "spec.toml", "example_recipe.py": "recipe.py"}
_MODELS = "example_models"
_TARGET = f"{_MODELS}/target.safetensors"


def write_starter(folder: Path) -> list[Path]:
    """Nothing is overwritten, and nothing is left in `folder` if it is interrupted while training."""
    names = [*_TEMPLATES, _MODELS]
    for name in names:
        if (folder / name).exists():
            raise AuditError(folder / name, "it exists already", "Move it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    from gnnguard_audit.starter.models import make_models

    secrets = SecretsFile(folder)
    seed = new_seed() if (kept := secrets.target_seed(_TARGET)) is None else kept
    with tempfile.TemporaryDirectory() as scratch:
        for name, template in _TEMPLATES.items():
            shutil.copyfile(Path(__file__).with_name(template), Path(scratch, name))
        SecretsFile(Path(scratch)).add_target(_TARGET, seed)
        make_models(Path(scratch, SPEC))
        secrets.add_target(_TARGET, seed)
        for name in names:
            shutil.move(Path(scratch, name), folder / name)
    return [*(folder / name for name in names), secrets.path]
