from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    """Type-only imports and those inside functions count."""
    return grimp.build_graph("turbofan", cache_dir=None)


def test_no_modules_import_each_other_in_a_circle(imports):
    modules = imports.modules
    graph = {module: imports.find_modules_directly_imported_by(module) for module in modules}
    assert set(TopologicalSorter(graph).static_order()) >= modules


def test_the_scheduler_does_not_import_the_worker(imports):
    assert not imports.find_shortest_chains("turbofan.scheduler", "turbofan.worker")
