import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of golden fixtures and public datasets, which the repository doesn't hold."""
    beside_repository = Path(__file__).resolve().parents[2] / "shared"
    folder = Path(os.environ.get("ACTLINE_TEST_DATA", beside_repository))
    if not (folder / "golden").is_dir():
        reason = f"no test data in {folder}: set ACTLINE_TEST_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder
