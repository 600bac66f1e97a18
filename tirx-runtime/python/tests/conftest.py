from pathlib import Path

import pytest
import tirx


@pytest.fixture(scope="session")
def kernels():
    return tirx.load(Path(__file__).with_name("kernels.rs"))


@pytest.fixture
def device():
    """The GPU if PyTorch has one, and else the CPU, which means the simulator."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return "cuda" if torch.cuda.is_available() else "cpu"
