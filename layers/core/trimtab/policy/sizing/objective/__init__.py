"""Size a fleet to an objective, which states the share of requests that may queue.

Each tick measures demand, forecasts it one boot time ahead, and adds headroom that adapts to observed queueing.

- A *slot* is room for one running request. *Demand* is the number of slots that the traffic would keep busy.
- The *level* is the square root of demand. Forecasts use it because its random noise is the same for any fleet size.
- A *miss* is the error of one forecast of the level, and the *spread* is the typical size of a miss.
"""
