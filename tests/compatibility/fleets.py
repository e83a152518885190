"""Fleet files and a demand that, between them, fill in every section that a command can print."""

EC2 = {"launch_template": "lt-0abc", "subnets": ["subnet-0a", "subnet-0b"]}

PLAIN = {"name": "chat", "replicas": {"min": 2, "max": 6}, "signals": [{"scrape": "vllm", "target": 6}]}
MIXED = PLAIN | {
    "compute": {"ec2": EC2},
    "traffic": {"target_group": "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/chat/0abc"},
    "pools": {
        "minnow": {"capacity": 6, "price": 1, "min": 1},
        "whale": {"capacity": 20, "price": 2, "min": 1},
    },
}
SPOT = MIXED | {"pools": {"minnow": {"price": 1}, "whale": {"price": 0.4, "market": "spot"}}}
BATCH = {
    "name": "train",
    "replicas": {"min": 0, "max": 4},
    "signals": [{"demand": {}}],
    "pools": {"minnow": {"price": 1, "resources": {"CPU": 4, "widget": 1}, "labels": {"rack": "a"}}},
}
EVERY_SIGNAL = PLAIN | {
    "signals": [
        {"scrape": "vllm", "objective": {"slots": 8}},
        {"promql": "sum(jobs)", "prometheus": {"url": "http://127.0.0.1:9090"}, "target": 5},
        {"cloudwatch": {"namespace": "Jobs", "metric": "Waiting", "dimensions": {"rack": "a"}}, "target": 5},
    ],
    "compute": {"asg": {"name": "chat"}},
    "drain": {"in_flight": "vllm"},
    "schedules": [{"min": 3, "start": "08:00", "end": "18:00", "time_zone": "UTC"}],
}
SERVICE = PLAIN | {"compute": {"ecs_service": {"cluster": "models", "service": "chat"}}}
TASKS = BATCH | {
    "compute": {"ecs_tasks": {"cluster": "models", "task_definition": "worker", "subnets": ["subnet-0a"]}},
    "pools": {"minnow": {"cpu": 1, "memory": "2Gi", "resize": {"max_cpu": 4, "max_memory": "8Gi"}}},
}

_FITS = {"resources": {"CPU": 1, "widget": 1}, "labels": {"rack": "a"}}
DEMAND = {
    "bundles": [_FITS, {"resources": {"CPU": 1000}}],
    "groups": [{"name": "job", "bundles": [_FITS]}],
    "floor": [_FITS],
}
