"""Prints each table in Markdown. Finished rows and models are kept, so a stopped run resumes."""

import argparse
import importlib

import torch

SECTIONS = (
    "poster",
    "kernel",
    "attack",
    "neighbours",
    "edges",
    "epsilon",
    "erasure",
    "controls",
    "mitigation",
    "cost",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.privacy", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    sections = parser.parse_args().only
    torch.set_num_threads(1)
    for section in sections:
        importlib.import_module(f"benchmarks.privacy.{section}").main()


if __name__ == "__main__":
    main()
