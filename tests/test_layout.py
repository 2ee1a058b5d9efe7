"""Imports point one way, and only the hosts and what lies above them know of pipelines."""

import ast
from graphlib import TopologicalSorter

from tests.fixtures.inputs import ROOT

ORDER = """
    cli studio nodes evaluation workflows training hosts guidance bending detection prompts models
    media core
""".split()
SOURCE = ROOT / "src"
TREES = {
    ".".join(file.relative_to(SOURCE).with_suffix("").parts): ast.parse(file.read_text())
    for file in SOURCE.glob("bentwood/*/**/*.py")
}


def imports(tree):
    """Every name that it imports, in functions too, with its module before it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def rank(name):
    return ORDER.index(name.split(".")[1])


def test_imports_point_down():
    ours = [(m, n) for m, tree in TREES.items() for n in imports(tree) if n.startswith("bentwood.")]
    assert len(ours) > 500
    assert [(module, name) for module, name in ours if rank(name) < rank(module)] == []


def test_no_import_cycle():
    def module_of(name):
        return name if name in TREES else name.rpartition(".")[0]

    graph = {module: set(map(module_of, imports(tree))) for module, tree in TREES.items()}
    assert set(TopologicalSorter(graph).static_order()) >= set(TREES)


def test_nothing_below_the_hosts_knows_of_diffusers_or_a_pipeline():
    below = {module: tree for module, tree in TREES.items() if rank(module) > ORDER.index("hosts")}
    assert "bentwood.guidance.session" in below
    for module, tree in below.items():
        names = {
            getattr(node, key, None) for node in ast.walk(tree) for key in ("id", "arg", "attr")
        }
        assert not names & {"pipe", "pipeline", "components", "scheduler"}, module
        assert not [name for name in imports(tree) if "diffusers" in name], module


def test_the_plain_host_is_small_and_plain():
    text = (ROOT / "tests/fixtures/plain_host.py").read_text()
    assert len(text.splitlines()) < 100
    assert not [name for name in imports(ast.parse(text)) if "diffusers" in name]


def test_tests_import_fixtures_and_not_each_other():
    for file in (ROOT / "tests").rglob("*.py"):
        ours = [name for name in imports(ast.parse(file.read_text())) if name.startswith("tests.")]
        assert all(name.startswith("tests.fixtures") for name in ours), file
