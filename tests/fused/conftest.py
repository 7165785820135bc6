import pytest
from building import sanitized_library


@pytest.fixture(scope="session")
def sanitized_build(tmp_path_factory):
    return sanitized_library(tmp_path_factory.mktemp("sanitized"))
