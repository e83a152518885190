"""Adapters for the compute port: EC2, Auto Scaling groups, ECS tasks and ECS services."""
