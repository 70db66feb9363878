import pytest
import shop


@pytest.fixture(scope="session")
def catalogue():
    return ["tea", "milk"]


@pytest.fixture
def till(catalogue):
    till = shop.Till()
    yield till
    till.close()
