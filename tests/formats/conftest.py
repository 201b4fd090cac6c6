import pytest

from harness import Topic, Weir
from registry import Registry


@pytest.fixture
def registry():
    registry = Registry()
    yield registry
    registry.close()


@pytest.fixture
def unstarted(tmp_path):
    weir = Weir(tmp_path)
    yield weir
    weir.stop()
    print(weir.log())


@pytest.fixture
def weir(unstarted, registry):
    unstarted.start("--schema-registry", registry.url)
    return unstarted


@pytest.fixture
def topic(registry):
    return Topic(registry)


@pytest.fixture
def other(registry):
    return Topic(registry)
