"""Size a fleet to an objective, which states the share of requests that may be late, or may queue.

Each tick measures demand, forecasts it one boot time ahead, adds headroom that adapts to how much of the objective's
allowance is being used, and divides by what one replica can carry.

- *Demand* is the number of slots that the traffic would keep busy, where a *slot* is room for one running request. On
  an engine that batches continuously, requests take longer as load rises, so there demand is their rate of arrival.
- The *level* is the square root of demand. Forecasts use it because its random noise is the same for any fleet size.
- A *miss* is the error of one forecast of the level, and the *spread* is the typical size of a miss.
- A replica's *throughput* is the most demand that it can serve, and *utilisation* is demand over throughput.
"""
