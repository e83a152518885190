"""Applying and removing fleets in a deployed stack, for the command line, CloudFormation and Terraform alike."""
