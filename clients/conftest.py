from pathlib import Path

import pytest

from tests.conftest import no_logs_of_sb3_elsewhere, registered

__all__ = ["no_logs_of_sb3_elsewhere", "registered"]


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="the folder with bipeds/t1.xml and policies/t1.onnx")


@pytest.fixture
def data(request):
    folder = request.config.getoption("--data")
    if folder is None:
        pytest.skip("it needs the public data: make clients DATA=DIR")
    return folder.resolve()
