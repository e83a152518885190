# For a stack that was deployed without FleetServiceToken. Put in the outputs that the comments name, and run
# `trimtab apply fleet.yaml`.
name: chat
replicas: {min: 1, max: 10}
compute:
  ec2:
    # LaunchTemplateId
    launch_template: lt-0abc1234def567890
    version: $Latest # a stack update adds a version, and leaves the default as it was
    # SubnetIds
    subnets: [subnet-0a1, subnet-0b2]
traffic:
  # TargetGroupArn
  target_group: arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/chat/0123456789abcdef
endpoint: {port: 8000, health_path: /health}
signals:
  - scrape: vllm
    target: 25 # requests in flight on each replica
boot_time: 10m
startup_timeout: 20m
warm_pool: # scale-in stops an instance, and scale-out starts it again; each costs its 200 GB disk meanwhile
  min: 0
  max: 4
  boot_time: 4m # a first guess, until starts have been measured
drain:
  timeout: 15m # at most the deregistration delay
