"""The bin packer, which fits bundles of resources onto existing nodes and chooses new ones.

Start at `pack.py`. `shapes.py` has its inputs and result, and `problem.py` defines the terms used inside it.
"""
