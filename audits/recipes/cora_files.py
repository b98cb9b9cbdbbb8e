"""Where Cora's raw files are looked for."""

import os
from pathlib import Path

RAW = Path(os.environ.get("GNNGUARD_CORA") or Path(__file__).parents[2] / "../shared/data/Planetoid/Cora/raw")
