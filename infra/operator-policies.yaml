# IAM policies for the people and the CI jobs that run trimtab's commands. Take the parameters from the trimtab stack's outputs.
# They are checked against the calls that the commands make on an emulator, and have not been tried on AWS.
#
#   aws cloudformation deploy --stack-name trimtab-operators --template-file operator-policies.yaml \
#     --capabilities CAPABILITY_IAM --parameter-overrides TableName=... TickFunctionName=... ProbeFunctionName=...
AWSTemplateFormatVersion: "2010-09-09"
Description: Policies for the operators of one trimtab stack.

Parameters:
  TrimtabStack: {Type: String, Default: trimtab}
  TableName: {Type: String}
  TickFunctionName: {Type: String}
  ProbeFunctionName: {Type: String}

Resources:
  ReadPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Run the trimtab commands that change nothing.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${TrimtabStack}/*
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${TableName}
          - Effect: Allow
            Action: lambda:GetFunctionConfiguration
            Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${TickFunctionName}
          - Sid: DescribeWhatFleetsName
            Effect: Allow
            Action:
              - application-autoscaling:Describe*
              - autoscaling:Describe*
              - cloudwatch:DescribeAlarms
              - cloudwatch:GetMetric*
              - ec2:DescribeAvailabilityZones
              - ec2:DescribeCapacityReservations
              - ec2:DescribeImages
              - ec2:DescribeInstances
              - ec2:DescribeInstanceTypes
              - ec2:DescribeLaunchTemplateVersions
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
              - ecs:Describe*
              - ecs:GetTaskProtection
              - ecs:List*
              - elasticloadbalancing:Describe*
              - iam:SimulatePrincipalPolicy
              - pricing:GetProducts
              - resource-groups:ListGroupResources
              - servicediscovery:Get*
              - servicediscovery:List*
              - sqs:GetQueue*
            Resource: "*"
          - Sid: ListAReservationGroup  # Resource Groups may make these calls in the caller's name
            Effect: Allow
            Action: ["cloudformation:DescribeStacks", "cloudformation:ListStackResources", "tag:GetResources"]
            Resource: "*"
            Condition:
              Bool: {"aws:ViaAWSService": "true"}

  ChangePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: With the read policy, apply, steer, take over and delete trimtab fleets.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:BatchWriteItem"]
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${TableName}
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource:
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${TickFunctionName}
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${ProbeFunctionName}
          - Sid: EmptyAWarmPool
            Effect: Allow
            Action: ec2:TerminateInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              "Null": {"aws:ResourceTag/trimtab:fleet": "false"}
              StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref TrimtabStack}
          - Sid: TakeOverAndHandBackAnyGroupButAnotherStacks
            Effect: Allow
            Action:
              - application-autoscaling:PutScalingPolicy
              - application-autoscaling:RegisterScalableTarget
              - autoscaling:CreateOrUpdateTags
              - autoscaling:DeleteTags
              - autoscaling:ExitStandby
              - autoscaling:PutScalingPolicy
              - autoscaling:ResumeProcesses
              - autoscaling:SuspendProcesses
              - ecs:TagResource
              - ecs:UntagResource
              - ecs:UpdateService  # Application Auto Scaling checks that its caller has this
              - ecs:UpdateTaskProtection
            Resource: "*"
            Condition:
              StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref TrimtabStack}

Outputs:
  ReadPolicyArn:
    Description: Attach this alone for read-only access.
    Value: !Ref ReadPolicy
  ChangePolicyArn:
    Description: Attach this beside the read policy for full access.
    Value: !Ref ChangePolicy
