"""The bin packer, which fits bundles of resources onto existing nodes and chooses new ones."""
