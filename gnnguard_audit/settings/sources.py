"""The `[data]`, `[target]` and `[[suspects]]` tables. Paths are relative to the spec."""

from dataclasses import dataclass, field
from typing import Literal

from gnnguard_audit.core.outputs import Output
from gnnguard_audit.findings.context import Origin
from gnnguard_audit.settings.recipe import Architecture, Training

Expected = Literal["derived", "suspected", "no-evidence", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """A table's columns, where their names are not the usual ones. Without a header, they count from 1."""

    id: str | int | None = None
    label: str | int | tuple[str | int, ...] | None = None  # several only beside SMILES
    split: str | int | None = None
    graph: str | int | None = None
    source: str | int | None = None
    target: str | int | None = None
    weight: str | int | None = None
    smiles: str | int | None = None
    features: tuple[str | int, ...] | None = None  # default: the node table's other columns, in order
    edge_features: tuple[str | int, ...] | None = None  # default: the edge table's other columns

    def __post_init__(self) -> None:
        if self.label == ():
            raise ValueError("`label` lists no column")
        if any(0 in (own if isinstance(own, tuple) else (own,)) for own in vars(self).values()):
            raise ValueError('column numbers start at 1. For a column that is named 0, write "0".')


@dataclass(frozen=True, kw_only=True)
class DataSource:
    load: str | None = None  # file.py:function
    dataset: str | None = None  # a PyG or OGB data set, such as Planetoid/Cora or ogbn-arxiv
    root: str | None = None
    options: dict[str, bool | int | float | str] | None = None  # more arguments for its reader
    file: str | None = None  # saved PyG data, or a NumPy archive
    nodes: str | None = None  # CSV or Parquet tables
    edges: str | None = None
    graphs: str | None = None  # each graph's label and split and, with no other table, its SMILES
    pairs: str | None = None  # link prediction and graph matching: each pair's label or score, and split
    columns: Columns | None = None
    classes: tuple[str, ...] | None = None  # the labels, in the order of the model's outputs
    undirected: bool | None = None  # true adds each edge's reverse
    split: int | None = field(default=None, metadata={"ge": 0, "lt": 2**32})  # which stored one, or a seed
    node_type: str | None = None  # of `HeteroData`: what is predicted, where several types have labels
    edge_type: str | tuple[str, str, str] | None = None  # whole, or its relation
    attributes: tuple[str, ...] = ()  # to ask with, beside those that the target reads
    variable: str | None = None  # of a script: the one that holds the graph

    @property
    def is_empty(self) -> bool:
        """A script's data needs no source."""
        described = ("node_type", "edge_type", "attributes", "variable")
        return all(value is None for key, value in vars(self).items() if key not in described)

    def __post_init__(self) -> None:
        tables = [key for key in ("nodes", "edges", "graphs") if getattr(self, key) is not None]
        if not self.is_empty:
            _one_of(self, "load", "dataset", "file", *tables[:1] or ("edges", "graphs"))
        for key in ("nodes", "pairs"):
            _needs(self, key, "edges")
        for key in ("columns", "classes"):
            _needs(self, key, "edges", "graphs")
        if self.edges is not None:
            _needs(self, "graphs", "nodes")
            if self.columns and (self.columns.smiles or isinstance(self.columns.label, tuple)):
                raise ValueError("`columns.smiles` and a list of labels are for `graphs` with no other table")
        if tables != ["graphs"]:
            _needs(self, "options", "dataset")
        _needs(self, "root", "dataset")
        _needs(self, "dataset", "root")
        _needs(self, "undirected", "dataset", "file", "edges")
        _references(self, "load")


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    """What a target and a suspect have in common."""

    file: str | None = None
    build: str | None = None  # file.py:function
    architecture: Architecture | None = None
    depends: tuple[str, ...] = ()  # other files that decide what the code does
    trust: bool = False  # let this one file run its author's code
    output: Output | None = None
    # ONNX files only.
    inputs: dict[str, str] | None = None  # the role of an input, by its name
    output_name: str | None = None
    max_seconds: float | None = field(default=None, metadata={"gt": 0, "le": 86_400})  # a call, or a script
    max_memory_gb: float | None = field(default=None, metadata={"ge": 0.25, "le": 4096})

    def __post_init__(self) -> None:
        if self.build and self.architecture:
            raise ValueError("give `build` or `architecture`, not both")
        _references(self, "build")


@dataclass(frozen=True, kw_only=True)
class TargetSource(ModelSource):
    file: str = field()
    train: str | None = None  # file.py:function
    training: Training | None = None
    script: str | None = None  # in place of `build` and `train`
    args: tuple[str, ...] = ()
    variable: str | None = None  # the script's that holds the model
    saves: str | None = None  # a pattern for the script's file that the target is a copy of
    seed: int | None = field(default=None, metadata={"ge": 0, "lt": 2**64})
    selected_from: int = field(default=1, metadata={"ge": 1})
    from_scratch: bool = False  # it began from fresh random weights

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.train and self.training:
            raise ValueError("give `train` or `training`, not both")
        for key in ("train", "training"):
            _needs(self, key, "build", "architecture")
        _references(self, "train")
        if self.script and (self.build or self.architecture):
            raise ValueError("give `script` in place of `build` or `architecture`, not beside it")
        for key in ("args", "variable", "saves"):
            if getattr(self, key):
                _needs(self, key, "script")


@dataclass(frozen=True, kw_only=True)
class SuspectSource(ModelSource, Origin):
    name: str = field(metadata={"min_length": 1, "max_length": 200})
    expect: Expected | None = None
    preprocess: str | None = None  # file.py:function, from Data to Data
    service: str | None = None  # file.py:function, called as a model is
    queries: str | None = None  # offline: the file that the queries are written to
    answers: str | None = None  # offline: the file of answers. A service: the folder that keeps them

    def __post_init__(self) -> None:
        super().__post_init__()
        _one_of(self, "file", "service", "queries")
        _needs(self, "queries", "answers")
        _needs(self, "answers", "queries", "service")
        for key in ("build", "architecture", "inputs", "output_name", "max_seconds", "max_memory_gb"):
            _needs(self, key, "file")
        if self.queries and self.queries == self.answers:
            raise ValueError("`queries` and `answers` must be two files")
        _references(self, "preprocess", "service")


def _listed(keys: list[str] | tuple[str, ...], word: str) -> str:
    return f" {word} ".join(f"`{key}`" for key in keys)


def _one_of(source: object, *keys: str) -> None:
    given = [key for key in keys if getattr(source, key) is not None]
    if len(given) != 1:
        found = f", not {_listed(given, 'and')}" if given else ""
        raise ValueError(f"give one of {_listed(keys, 'or')}{found}")


def _needs(source: object, key: str, *others: str) -> None:
    if getattr(source, key) is not None and all(getattr(source, other) is None for other in others):
        raise ValueError(f"`{key}` needs {_listed(others, 'or')} beside it")


def _references(source: object, *keys: str) -> None:
    for key in keys:
        if (reference := getattr(source, key)) is not None:
            file, _, name = reference.rpartition(":")
            if not file or not name.isidentifier():
                raise ValueError(f'`{key}` must name a function as "file.py:function", not "{reference}"')
