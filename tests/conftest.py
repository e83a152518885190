import gc
import os
from functools import cache, partial
from pathlib import Path

import pytest
from botocore.loaders import JSONFileLoader
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).parents[2] / "shared"

# No test may find a real account, however pytest was started.
for name in [name for name in os.environ if name.startswith(("AWS_", "TRIMTAB_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    SAM_CLI_TELEMETRY="0",
)

# Each command makes a session of its own, and parsing AWS's models again for each would be half of its time.
# S3's cannot be shared: botocore edits it, and moto reads it.
_parse = partial(JSONFileLoader.load_file, JSONFileLoader())
_parse_once = cache(_parse)
JSONFileLoader.load_file = staticmethod(
    lambda path: (_parse if "s3" in Path(path).parts else _parse_once)(path)
)

# Those models are millions of objects, which every full collection would walk.
gc.set_threshold(100_000, 50, 100)

settings.register_profile(
    "steady", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("steady")


@pytest.fixture
def shared():
    """Other projects' data, which is not ours to commit."""
    if not SHARED.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return SHARED
