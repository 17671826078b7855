import pytest
from hypothesis import HealthCheck, settings

from .support import grain

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def fine_grain():
    """Split even small input into many parts, and give them to threads."""
    with grain(512):
        yield
