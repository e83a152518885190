import pytest

from trimtab.aws.clients import Clients
from trimtab.local.aws import LocalAws


@pytest.fixture(scope="module")
def aws():
    with LocalAws() as aws:
        yield aws


@pytest.fixture(scope="module")
def clients(aws):
    return Clients(aws.session)
