# vLLM as an ECS service on GPU instances. trimtab sets the count of tasks, and ECS adds the instances they need.
# Checked with cfn-lint; it has not been deployed to AWS. It starts one GPU instance at once.
#
#   aws cloudformation deploy --stack-name chat --template-file template.yaml --capabilities CAPABILITY_IAM \
#     --parameter-overrides VpcId=vpc-... SubnetIds=subnet-...,subnet-... ProbeSecurityGroupId=sg-... \
#     ClientCidr=10.0.0.0/16 \
#     FleetServiceToken=arn:aws:lambda:...
#   aws cloudformation describe-stacks --stack-name chat --query 'Stacks[0].Outputs'
AWSTemplateFormatVersion: "2010-09-09"
Description: An ECS service of vLLM tasks behind an internal load balancer, for trimtab to scale.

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
  FleetServiceToken:
    Type: String
    Default: ""
    Description: The output of that name of the trimtab stack. Without it, apply fleet.yaml yourself.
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
    Default: /aws/service/ecs/optimized-ami/amazon-linux-2023/gpu/recommended/image_id
  FleetName:
    Type: String
    Default: chat
    AllowedPattern: ^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$
    Description: The name in fleet.yaml. trimtab changes only a service that is tagged with it.
  MostInstances:
    Type: Number
    Default: 20
    MinValue: 2
    Description: Twice replicas.max leaves room for a deployment.

Conditions:
  MakesFleet: !Not [!Equals [!Ref FleetServiceToken, ""]]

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
      TargetType: ip
      Protocol: HTTP
      Port: 8000
      HealthCheckPath: /health
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 3
      TargetGroupAttributes:
        # ECS stops a leaving task after this, so it is the longest request that survives a scale-in.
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

  Cluster:
    Type: AWS::ECS::Cluster

  HostRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonEC2ContainerServiceforEC2Role

  HostProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref HostRole]

  HostSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Hosts take no connections, since each task has its own interface
      VpcId: !Ref VpcId

  HostTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref ImageId
        InstanceType: !Ref InstanceType
        IamInstanceProfile: {Arn: !GetAtt HostProfile.Arn}
        SecurityGroupIds: [!Ref HostSecurityGroup]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/xvda
            Ebs: {VolumeSize: 200, VolumeType: gp3, Throughput: 500, Encrypted: true, DeleteOnTermination: true}
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            echo ECS_CLUSTER=${Cluster} >> /etc/ecs/ecs.config
            echo ECS_AWSVPC_BLOCK_IMDS=true >> /etc/ecs/ecs.config

  Hosts:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties:
      MinSize: "0"
      MaxSize: !Ref MostInstances
      VPCZoneIdentifier: !Ref SubnetIds
      NewInstancesProtectedFromScaleIn: true
      LaunchTemplate:
        LaunchTemplateId: !Ref HostTemplate
        Version: !GetAtt HostTemplate.LatestVersionNumber

  CapacityProvider:
    Type: AWS::ECS::CapacityProvider
    Properties:
      AutoScalingGroupProvider:
        AutoScalingGroupArn: !Ref Hosts
        ManagedScaling: {Status: ENABLED, TargetCapacity: 100}
        ManagedTerminationProtection: ENABLED
        ManagedDraining: ENABLED

  ClusterCapacity:
    Type: AWS::ECS::ClusterCapacityProviderAssociations
    Properties:
      Cluster: !Ref Cluster
      CapacityProviders: [!Ref CapacityProvider]
      DefaultCapacityProviderStrategy:
        - {CapacityProvider: !Ref CapacityProvider, Weight: 1}

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 14

  TaskDefinition:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [EC2]
      NetworkMode: awsvpc
      ContainerDefinitions:
        - Name: vllm
          Image: !Ref ServerImage
          EntryPoint: [vllm]
          Command: [serve, !Ref Model, --host, 0.0.0.0, --port, "8000"]
          MemoryReservation: 12288
          ResourceRequirements:
            - {Type: GPU, Value: "1"}
          LinuxParameters: {SharedMemorySize: 2048}
          PortMappings:
            - {ContainerPort: 8000}
          StopTimeout: 120
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: vllm

  Service:
    Type: AWS::ECS::Service
    DependsOn: [Listener, ClusterCapacity]
    Properties:
      # No DesiredCount: a new service starts with one task, and an update keeps the count that trimtab set.
      Cluster: !Ref Cluster
      TaskDefinition: !Ref TaskDefinition
      CapacityProviderStrategy:
        - {CapacityProvider: !Ref CapacityProvider, Weight: 1}
      AvailabilityZoneRebalancing: DISABLED # it would stop busy tasks of its own choosing
      DeploymentConfiguration: {MinimumHealthyPercent: 100, MaximumPercent: 200}
      HealthCheckGracePeriodSeconds: 1200 # time to load the weights
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: !Ref SubnetIds
          SecurityGroups: [!Ref ReplicaSecurityGroup]
      LoadBalancers:
        - {ContainerName: vllm, ContainerPort: 8000, TargetGroupArn: !Ref TargetGroup}
      PropagateTags: SERVICE
      Tags:
        - {Key: "trimtab:fleet", Value: !Ref FleetName}

  Fleet:
    Type: Custom::TrimtabFleet
    Condition: MakesFleet
    Properties:
      ServiceToken: !Ref FleetServiceToken
      Fleet: !Sub |
        name: ${FleetName}
        replicas: {min: 1, max: 10}
        compute:
          ecs_service:
            cluster: ${Cluster}
            service: ${Service.Name}
        traffic:
          target_group: ${TargetGroup}
        endpoint: {port: 8000, health_path: /health}
        signals:
          - scrape: vllm
            target: 25 # requests in flight on each replica
        boot_time: 10m
        startup_timeout: 20m
        drain:
          timeout: 15m # at most the deregistration delay

Outputs:
  ClusterName:
    Value: !Ref Cluster
  ServiceName:
    Value: !GetAtt Service.Name
  TargetGroupArn:
    Value: !Ref TargetGroup
  Url:
    Value: !Sub http://${Balancer.DNSName}/v1
