import pytest

from tests.support.authoring import Forks, Parser


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    with Forks(tmp_path_factory.mktemp("airflow")) as forks:
        yield forks


@pytest.fixture
def parser(forks, tmp_path):
    return Parser(forks, tmp_path)
