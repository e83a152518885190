import pytest


@pytest.fixture(autouse=True)
def _within_their_roles():
    """These tests only read the template, so there are no calls to record."""
