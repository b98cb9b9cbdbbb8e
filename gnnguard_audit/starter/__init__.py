"""What `gnnguard init` writes."""

import secrets
import shutil
import tempfile
from pathlib import Path

from gnnguard_audit.errors import AuditError

SPEC = "example.audit.toml"
# The spec is kept under another name, so that pytest does not collect it where it lies.
_TEMPLATES = {SPEC: "spec.toml", "example_recipe.py": "recipe.py"}
_MODELS = "example_models"


def write_starter(folder: Path) -> list[Path]:
    """Nothing is overwritten, and nothing is left in `folder` if it is interrupted while training."""
    names = [*_TEMPLATES, _MODELS]
    for name in names:
        if (folder / name).exists():
            raise AuditError(folder / name, "it exists already", "Move it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    from gnnguard_audit.starter.models import make_models

    with tempfile.TemporaryDirectory() as scratch:
        for name, template in _TEMPLATES.items():
            text = Path(__file__).with_name(template).read_text(encoding="utf-8")
            # 63 bits are the most that TOML promises to hold.
            text = text.replace("seed = 0 ", f"seed = {secrets.randbits(63)} ")
            Path(scratch, name).write_text(text, encoding="utf-8")
        make_models(Path(scratch, SPEC))
        for name in names:
            shutil.move(Path(scratch, name), folder / name)
    return [folder / name for name in names]
