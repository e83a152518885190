AWSTemplateFormatVersion: "2010-09-09"
Description: For one smoke run of trimtab. A network with no way in, and a stand-in server.

Parameters:
  ImageId:
    Type: AWS::EC2::Image::Id
    Description: Amazon Linux 2023 for x86_64, which has Python.
  Server:
    Type: String
    Description: The text of stand_in.py.
  Zone:
    Type: AWS::EC2::AvailabilityZone::Name
  OtherZone:
    Type: AWS::EC2::AvailabilityZone::Name
  Prefix:
    Type: String
    Default: "10.99"

Resources:
  Artifacts:
    Type: AWS::S3::Bucket

  Vpc:
    Type: AWS::EC2::VPC
    Properties:
      CidrBlock: !Sub ${Prefix}.0.0/16

  Subnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: !Sub ${Prefix}.0.0/24
      AvailabilityZone: !Ref Zone

  # A load balancer needs two zones. The ECS service's tasks run here.
  OtherSubnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: !Sub ${Prefix}.1.0/24
      AvailabilityZone: !Ref OtherZone

  Inside:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Admits only this network
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 8000, ToPort: 8001, CidrIp: !Sub "${Prefix}.0.0/16"}

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Ref AWS::StackName
      LaunchTemplateData:
        ImageId: !Ref ImageId
        InstanceType: t3.micro
        SecurityGroupIds: [!GetAtt Inside.GroupId]
        MetadataOptions: {HttpTokens: required}
        InstanceInitiatedShutdownBehavior: terminate
        # User data runs only once, so the server is a unit that also starts after a stop.
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            cat > /opt/stand_in.py <<'SERVER'
            ${Server}
            SERVER
            cat > /etc/systemd/system/stand-in.service <<'UNIT'
            [Service]
            DynamicUser=yes
            # An instance that outlives the stack still ends.
            ExecStartPre=-+/usr/sbin/shutdown -h +60
            ExecStart=/usr/bin/python3 /opt/stand_in.py 0.0.0.0 8000
            [Install]
            WantedBy=multi-user.target
            UNIT
            systemctl enable --now --no-block stand-in

Outputs:
  Bucket:
    Value: !Ref Artifacts
  Vpc:
    Value: !Ref Vpc
  Subnet:
    Value: !Ref Subnet
  OtherSubnet:
    Value: !Ref OtherSubnet
  SecurityGroup:
    Value: !GetAtt Inside.GroupId
  LaunchTemplate:
    Value: !Ref LaunchTemplate
