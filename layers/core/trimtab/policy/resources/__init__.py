"""Stages 2 and 3 for a fleet that scales on resource demand: fit work onto nodes, add nodes, drain idle ones.

A *node* is a replica of such a fleet. A scheduler states the *demand*, which has three parts:

- A *bundle* is a set of resources, such as 2 CPUs and 1 GPU, that must fit on one node.
- A *gang* is a set of bundles that is placed whole or not at all. The demand lists gangs under `groups`.
- The *floor* is a set of bundles that the nodes' total resources must be able to hold, whether in use or not.
"""
