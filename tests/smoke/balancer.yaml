AWSTemplateFormatVersion: "2010-09-09"
Description: For one smoke run of trimtab. An internal load balancer, and a function that streams requests through it.

Parameters:
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnet:
    Type: AWS::EC2::Subnet::Id
  OtherSubnet:
    Type: AWS::EC2::Subnet::Id
  SecurityGroup:
    Type: AWS::EC2::SecurityGroup::Id
  CallerCode:
    Type: String
    Description: The text of caller.py.
  WayOut:
    Type: String
    AllowedValues: ["true", "false"]
    Description: Whether OtherSubnet can reach the internet, from which Fargate pulls the tasks' image.

Conditions:
  HasWayOut: !Equals [!Ref WayOut, "true"]

Resources:
  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Scheme: internal
      Subnets: [!Ref Subnet, !Ref OtherSubnet]
      SecurityGroups: [!Ref SecurityGroup]

  Instances:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      TargetType: instance
      VpcId: !Ref Vpc
      Protocol: HTTP
      Port: 8000
      HealthCheckPath: /health
      HealthCheckIntervalSeconds: 10

  Tasks:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      TargetType: ip
      VpcId: !Ref Vpc
      Protocol: HTTP
      Port: 8000
      HealthCheckPath: /health
      HealthCheckIntervalSeconds: 10

  ToInstances:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTP
      Port: 8000
      DefaultActions: [{Type: forward, TargetGroupArn: !Ref Instances}]

  ToTasks:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTP
      Port: 8001
      DefaultActions: [{Type: forward, TargetGroupArn: !Ref Tasks}]

  CallerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      # It may not write logs, because their group would outlast the run.
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaENIManagementAccess

  Caller:
    Type: AWS::Lambda::Function
    Properties:
      Runtime: python3.13
      Handler: index.handler
      Role: !GetAtt CallerRole.Arn
      Timeout: 300
      Code: {ZipFile: !Ref CallerCode}
      VpcConfig: {SubnetIds: [!Ref Subnet], SecurityGroupIds: [!Ref SecurityGroup]}

  Gateway:
    Type: AWS::EC2::InternetGateway
    Condition: HasWayOut

  Attachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Condition: HasWayOut
    Properties: {VpcId: !Ref Vpc, InternetGatewayId: !Ref Gateway}

  Routes:
    Type: AWS::EC2::RouteTable
    Condition: HasWayOut
    Properties: {VpcId: !Ref Vpc}

  RouteOut:
    Type: AWS::EC2::Route
    Condition: HasWayOut
    DependsOn: Attachment
    Properties: {RouteTableId: !Ref Routes, DestinationCidrBlock: 0.0.0.0/0, GatewayId: !Ref Gateway}

  Association:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: HasWayOut
    Properties: {RouteTableId: !Ref Routes, SubnetId: !Ref OtherSubnet}

Outputs:
  Caller:
    Value: !Ref Caller
  InstanceGroup:
    Value: !Ref Instances
  InstanceUrl:
    Value: !Sub http://${Balancer.DNSName}:8000
  TaskGroup:
    Value: !Ref Tasks
  TaskUrl:
    Value: !Sub http://${Balancer.DNSName}:8001
