"""The settings of a fleet's warm pool."""

from typing import Self

from pydantic import Field, model_validator

from trimtab.model.config.section import Section
from trimtab.model.config.units import Amount, Count, Duration

# The disks of a stopped instance cost about this share of the running instance. That is 200 GB of gp3 at 500 MiB/s,
# beside a g6e.xlarge.
STOPPED_SHARE = 0.023


class WarmPool(Section):
    """Instances that are stopped instead of terminated, and started again before any new one is launched."""

    min: Count = 0
    """trimtab launches, checks and stops instances ahead of need until the pool has this many."""
    max: Count = Field(le=1000)
    """The most stopped instances to keep."""
    boot_time: Duration | None = Field(default=None, le=86400)
    """The time from a start to serving. trimtab uses this guess, or else `boot_time`, until it has measured some."""
    price: Amount | None = None
    """What one stopped instance's disks cost, in dollars an hour. The default is 2.3% of its pool's price."""

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}); lower min or raise max")
        return self

    def price_beside(self, running: float) -> float:
        """The hourly cost of a stopped instance whose running price is `running`."""
        return self.price or STOPPED_SHARE * running
