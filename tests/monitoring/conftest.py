import uuid

import pytest


@pytest.fixture
def name():
    """A metric name that no other test has taken, since metrics last as long as the process."""
    return f"/test/m{uuid.uuid4().hex}"
