"""The package's layout: imports form no cycle, and a class's name means one thing."""

import ast
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gnnguard_audit

ROOT = Path(gnnguard_audit.__file__).parent
# The scoring of an earlier format is frozen.
TREES = {
    file.relative_to(ROOT).with_suffix("").parts: ast.parse(file.read_text(encoding="utf-8"))
    for file in ROOT.rglob("*.py")
    if "format1" not in file.parts
}


def imports(parts):
    """All of them: those inside functions, and those for type checking, too."""
    for node in ast.walk(TREES[parts]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, *imported = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if package == ROOT.name and imported:
                    yield tuple(imported)


def between_folders():
    graph = defaultdict(set)
    for parts in TREES:
        graph[parts[0]] |= {imported[0] for imported in imports(parts)} - {parts[0]}
    return graph


def test_imports_between_folders_form_no_cycle():
    graph = between_folders()
    assert sum(map(len, graph.values())) > 50
    TopologicalSorter(graph).prepare()


def test_the_core_imports_nothing_and_the_audits_stand_apart():
    graph = between_folders()
    assert graph["core"] == set()
    for folder in ("ownership", "privacy", "report"):
        assert not graph[folder] & {"ownership", "privacy", "report"}


def test_few_modules_lie_at_the_top():
    assert len([parts for parts in TREES if len(parts) == 1]) <= 6


def test_no_class_name_means_two_things():
    names = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("folder", ["ownership", "privacy"])
def test_no_method_asks_which_task_it_has_or_reads_a_graphs_stores(folder):
    trees = (tree for parts, tree in TREES.items() if parts[0] == folder)
    used = {node.attr for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert not used & {"unit", "arity", "stores", "with_tensors"}
