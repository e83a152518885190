"""The stages of a scaling decision. They are pure functions, with no clock, randomness or I/O.

Start at `decide.py`. These terms are used throughout:

- A *replica* is trimtab's record of one server. A *machine* is the instance or task as AWS lists it.
- A *member* is a replica that counts towards the target.
- A replica *receives* when its router sends it requests. It *carries* when it also answers them. Only what carries is
  capacity.
- A *group* is an ECS service or an Auto Scaling group. AWS launches its machines, and trimtab sets its count.
- A *pool* is one kind of replica in the fleet file. An *offer* is a pool at one *version*, which is a hash of the
  pool's launch settings.
- A *setback* is a run of launch or start failures, with the pause in launches that follows.
- A *superseded* replica keeps serving, outside the target, until its replacement takes over.
- A replica is *silent* when its scrape fails. A fleet is *blind* when one of its signals cannot be read.
"""
