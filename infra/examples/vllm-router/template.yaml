# Copies of vllm-router on Fargate, in front of a vLLM fleet on EC2. Given FleetServiceToken, it starts one GPU
# instance at once.
# Checked with cfn-lint; it has not been deployed to AWS.
#
#   aws cloudformation deploy --stack-name chat --template-file template.yaml --capabilities CAPABILITY_IAM \
#     --parameter-overrides VpcId=vpc-... SubnetIds=subnet-...,subnet-... \
#     ProbeSecurityGroupId=sg-... ClientCidr=10.0.0.0/16 \
#     FleetServiceToken=arn:aws:lambda:...
#   aws cloudformation describe-stacks --stack-name chat --query 'Stacks[0].Outputs'
AWSTemplateFormatVersion: "2010-09-09"
Description: A launch template for vLLM, for trimtab to scale, and vllm-router for trimtab to feed.

Parameters:
  VpcId:
    Type: AWS::EC2::VPC::Id
    Description: The VPC of the trimtab stack.
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Private subnets in two or more zones, with a NAT route for the images, the router's wheel and the weights.
  ProbeSecurityGroupId:
    Type: AWS::EC2::SecurityGroup::Id
    Description: The output of that name of the trimtab stack.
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
    Description: Who may call the model, such as the range of the VPC. It asks for no key, and callers can change its workers.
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
  RouterCopies:
    Type: Number
    Default: 2
    MinValue: 1
    MaxValue: 4  # a deployment doubles the copies, and Route 53 answers with at most eight addresses

Conditions:
  MakesFleet: !Not [!Equals [!Ref FleetServiceToken, ""]]

Resources:
  RouterSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Callers of the model, and the trimtab probe
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 30000, ToPort: 30000, CidrIp: !Ref ClientCidr}
        - {IpProtocol: tcp, FromPort: 30000, ToPort: 30000, SourceSecurityGroupId: !Ref ProbeSecurityGroupId}

  ReplicaSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The router and the trimtab probe
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 8000, ToPort: 8000, SourceSecurityGroupId: !Ref RouterSecurityGroup}
        - {IpProtocol: tcp, FromPort: 8000, ToPort: 8000, SourceSecurityGroupId: !Ref ProbeSecurityGroupId}

  Namespace:
    Type: AWS::ServiceDiscovery::PrivateDnsNamespace
    Properties:
      Name: !Sub ${AWS::StackName}.internal
      Vpc: !Ref VpcId

  # One name with an address for each copy. Callers use any of them, and trimtab feeds them all.
  RouterName:
    Type: AWS::ServiceDiscovery::Service
    Properties:
      Name: router
      NamespaceId: !Ref Namespace
      DnsConfig:
        RoutingPolicy: MULTIVALUE
        DnsRecords: [{Type: A, TTL: 10}]
      HealthCheckCustomConfig: {FailureThreshold: 1}

  Cluster:
    Type: AWS::ECS::Cluster

  RouterLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 14

  RouterExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ecs-tasks.amazonaws.com}}
      Policies:
        - PolicyName: logs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt RouterLogs.Arn

  RouterTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "1024"
      Memory: "2048"
      ExecutionRoleArn: !GetAtt RouterExecutionRole.Arn
      ContainerDefinitions:
        - Name: router
          # It installs the router as it starts. Build an image before you rely on it.
          Image: public.ecr.aws/docker/library/python:3.11-slim
          EntryPoint: [sh, -c]
          Command:
            - >-
              pip install --quiet vllm-router==0.1.17 &&
              exec vllm-router --host 0.0.0.0 --port 30000 --policy cache_aware --health-check-interval-secs 10
          PortMappings: [{ContainerPort: 30000}]
          # A copy gets its address in the name once it listens. It need not have workers, which it gets after that.
          HealthCheck:
            Command: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 30000), 2)"]
            Interval: 10
            StartPeriod: 120
          StopTimeout: 120
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref RouterLogs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: router

  Routers:
    Type: AWS::ECS::Service
    Properties:
      Cluster: !Ref Cluster
      LaunchType: FARGATE
      TaskDefinition: !Ref RouterTask
      DesiredCount: !Ref RouterCopies
      ServiceRegistries: [{RegistryArn: !GetAtt RouterName.Arn}]
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: !Ref SubnetIds
          SecurityGroups: [!Ref RouterSecurityGroup]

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
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            set -euo pipefail
            systemctl enable --now docker
            docker run --detach --name vllm --restart unless-stopped --gpus all --ipc host --network host \
              --volume /var/cache/models:/root/.cache/huggingface --entrypoint vllm \
              ${ServerImage} serve ${Model} --host 0.0.0.0 --port 8000

  Fleet:
    Type: Custom::TrimtabFleet
    Condition: MakesFleet
    DependsOn: Routers  # so that the fleet drains before this is deleted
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
            vllm_router:
              urls: [http://router.${AWS::StackName}.internal:30000]
          endpoint: {port: 8000, health_path: /health}
          signals:
            - scrape: vllm
              target: 25 # requests in flight on each replica
          boot_time: 10m
          startup_timeout: 20m
          drain:
            timeout: 15m
        - Subnets: !Join [", ", !Ref SubnetIds]

Outputs:
  LaunchTemplateId:
    Value: !Ref LaunchTemplate
  SubnetIds:
    Value: !Join [", ", !Ref SubnetIds]
  RouterUrl:
    Value: !Sub http://router.${AWS::StackName}.internal:30000
  Url:
    Value: !Sub http://router.${AWS::StackName}.internal:30000/v1
