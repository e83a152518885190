# A vLLM fleet on EC2, with its balancer. Given FleetServiceToken, it starts one GPU instance at once.
# Checked with cfn-lint; it has not been deployed to AWS.
#
#   aws cloudformation deploy --stack-name chat --template-file template.yaml --parameter-overrides \
#     VpcId=vpc-... SubnetIds=subnet-...,subnet-... ProbeSecurityGroupId=sg-... ClientCidr=10.0.0.0/16 \
#     FleetServiceToken=arn:aws:lambda:...
#   aws cloudformation describe-stacks --stack-name chat --query 'Stacks[0].Outputs'
AWSTemplateFormatVersion: "2010-09-09"
Description: A launch template for vLLM and an internal load balancer, for trimtab to scale.

Parameters:
  VpcId:
    Type: AWS::EC2::VPC::Id
    Description: The VPC of the trimtab stack.
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Private subnets in two or more zones, with a NAT route for the image and the weights.
  ProbeSecurityGroupId:
    Type: AWS::EC2::SecurityGroup::Id
    Description: The output of that name of the trimtab stack.
  TrimtabStack:
    Type: String
    Default: ""
    Description: The name of the trimtab stack. One that has StrictRights can use the target group only if this is given.
  FleetServiceToken:
    Type: String
    Default: ""
    Description: The output of that name of the trimtab stack. Without it, apply fleet.yaml yourself.
  FleetName:
    Type: String
    Default: chat
    AllowedPattern: ^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$
  ClientCidr:
    Type: String
    AllowedPattern: ^(\d{1,3}\.){3}\d{1,3}/\d{1,2}$
    Description: Who may call the model, such as the range of the VPC. It asks for no key.
  Model:
    Type: String
    Default: Qwen/Qwen3-0.6B
    AllowedPattern: ^[\w./-]+$
  ServerImage:
    Type: String
    Default: vllm/vllm-openai:latest
    AllowedPattern: ^[\w./:@-]+$
    Description: Pin a version before you rely on it, so that every replica runs the same one.
  InstanceType:
    Type: String
    Default: g6.xlarge
  ImageId:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-amazon-linux-2023/latest/ami-id
    Description: An image with the NVIDIA driver, Docker and the NVIDIA container toolkit.

Conditions:
  MakesFleet: !Not [!Equals [!Ref FleetServiceToken, ""]]
  NamesTheStack: !Not [!Equals [!Ref TrimtabStack, ""]]

Resources:
  BalancerSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Callers of the model
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 80, ToPort: 80, CidrIp: !Ref ClientCidr}

  ReplicaSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The balancer and the trimtab probe
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 8000, ToPort: 8000, SourceSecurityGroupId: !Ref BalancerSecurityGroup}
        - {IpProtocol: tcp, FromPort: 8000, ToPort: 8000, SourceSecurityGroupId: !Ref ProbeSecurityGroupId}

  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Scheme: internal
      Subnets: !Ref SubnetIds
      SecurityGroups: [!Ref BalancerSecurityGroup]
      LoadBalancerAttributes:
        # A queued or unstreamed request sends nothing until its answer is ready.
        - {Key: idle_timeout.timeout_seconds, Value: "900"}

  TargetGroup:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref VpcId
      TargetType: instance
      Protocol: HTTP
      Port: 8000
      HealthCheckPath: /health
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 3
      Tags: !If [NamesTheStack, [{Key: "trimtab:stack", Value: !Ref TrimtabStack}], !Ref AWS::NoValue]
      TargetGroupAttributes:
        # The balancer closes what is still open after this, so it is no less than drain.timeout.
        - {Key: deregistration_delay.timeout_seconds, Value: "900"}
        - {Key: load_balancing.algorithm.type, Value: least_outstanding_requests}

  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTP
      Port: 80
      DefaultActions:
        - {Type: forward, TargetGroupArn: !Ref TargetGroup}

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref ImageId
        InstanceType: !Ref InstanceType
        SecurityGroupIds: [!Ref ReplicaSecurityGroup]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/xvda
            Ebs: {VolumeSize: 200, VolumeType: gp3, Throughput: 500, Encrypted: true, DeleteOnTermination: true}
        # User data runs only on the first boot, so it installs a service that starts on every boot. The container
        # image, the weights and the compile cache stay on the root volume, because a stop erases the instance store.
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            set -euo pipefail
            cat > /etc/systemd/system/vllm.service <<'UNIT'
            [Unit]
            Description=vLLM
            Requires=docker.service
            Wants=network-online.target
            After=docker.service network-online.target
            StartLimitIntervalSec=0

            [Service]
            ExecStartPre=-/usr/bin/docker rm --force vllm
            ExecStart=/usr/bin/docker run --rm --name vllm --gpus all --ipc host --network host \
              --volume /var/cache/models:/root/.cache/huggingface --volume /var/cache/vllm:/root/.cache/vllm \
              --entrypoint vllm ${ServerImage} serve ${Model} --host 0.0.0.0 --port 8000
            ExecStop=/usr/bin/docker stop vllm
            Restart=always
            RestartSec=5

            [Install]
            WantedBy=multi-user.target
            UNIT
            systemctl daemon-reload
            systemctl enable --now vllm.service

  Fleet:
    Type: Custom::TrimtabFleet
    Condition: MakesFleet
    DependsOn: Listener  # so that the fleet drains before this is deleted
    Properties:
      ServiceToken: !Ref FleetServiceToken
      Fleet: !Sub
        - |
          name: ${FleetName}
          replicas: {min: 1, max: 10}
          compute:
            ec2:
              launch_template: ${LaunchTemplate}
              version: ${LaunchTemplate.LatestVersionNumber} # so that a new version updates the fleet
              subnets: [${Subnets}]
          traffic:
            target_group: ${TargetGroup}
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
        - Subnets: !Join [", ", !Ref SubnetIds]

Outputs:
  LaunchTemplateId:
    Value: !Ref LaunchTemplate
  SubnetIds:
    Value: !Join [", ", !Ref SubnetIds]
  TargetGroupArn:
    Value: !Ref TargetGroup
  Url:
    Value: !Sub http://${Balancer.DNSName}/v1
