import pytest


@pytest.fixture
def path(tmp_path):
    """Where a test saves. Its folder is empty."""
    return tmp_path / "model.safetensors"
