# For a stack that was deployed without FleetServiceToken. Put in the outputs that the comments name, and run
# `trimtab apply fleet.yaml`.
name: chat
replicas: {min: 1, max: 10}
compute:
  ecs_service:
    # ClusterName
    cluster: chat-Cluster-0abc
    # ServiceName
    service: chat-Service-0abc
traffic:
  # TargetGroupArn
  target_group: arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/chat/0123456789abcdef
endpoint: {port: 8000, health_path: /health}
signals:
  - scrape: vllm
    target: 25 # requests in flight on each replica
boot_time: 10m
startup_timeout: 20m
drain:
  timeout: 15m # at most the deregistration delay
