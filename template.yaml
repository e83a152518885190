AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: >-
  trimtab, a serverless autoscaler for model servers. Replicas are not resources of this stack,
  so deleting it stops none of them.

Parameters:
  VpcId:
    Type: AWS::EC2::VPC::Id
    Description: The VPC that the replicas run in.
  ProbeSubnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets of that VPC that can reach the replicas. They need no NAT gateway or endpoints.
  ReplicaRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: >-
      ARNs of the IAM roles in your launch templates' instance profiles, and of the task and execution roles
      of ecs_tasks fleets. No other role can be passed.
  CredentialArns:
    Type: CommaDelimitedList
    Default: ""
    Description: >-
      ARNs of the secrets and SSM parameters that hold credentials for replicas, routers and Prometheus.
      No other can be read.
  KmsKeyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: >-
      ARNs of the customer-managed KMS keys (not aliases) that encrypt your launch templates' images and volumes,
      or the credentials above. They can be used only through EC2, Secrets Manager and SSM.
  CloudMapZoneArns:
    Type: CommaDelimitedList
    Default: ""
    Description: >-
      ARNs of the hosted zones behind your Cloud Map DNS namespaces, like arn:aws:route53:::hostedzone/Z0123.
      Records can be changed in no other zone.
  AlertTopicArns:
    Type: CommaDelimitedList
    Default: ""
    Description: ARNs of the SNS topics that fleets name as alert_topic.
  ReadOnly:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Withholds every right to change compute or routing. For fleets in shadow mode.
  StrictRights:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: >-
      Recommended. The roles can then change only what has the tag trimtab:stack with this stack's name, and can launch
      instances only in this VPC and from a launch template's image. Tag your target groups, Cloud Map services and
      listener rules first, and whatever you tagged trimtab:fleet by hand.
  LaunchTemplateArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Recommended. If given, instances can be launched only from these launch templates.
  ClusterArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Recommended. If given, tasks can be run and protected only in these ECS clusters.
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:iam::\w+:policy/.+)?$
    Description: A managed policy to set as the permissions boundary of every role of the stack.
  Architecture:
    Type: String
    Default: arm64
    AllowedValues: [arm64, x86_64]
    Description: Of the Lambda functions, not of the replicas.
  MetricSet:
    Type: String
    Default: default
    AllowedValues: [default, load, full]
    Description: Each CloudWatch series is billed. A fleet has two by default, about five with load, and over 30 with full.
  ApiRatePercent:
    Type: Number
    Default: 80
    MinValue: 5
    MaxValue: 1000
    Description: The share of each of AWS's default API rate limits that the stack keeps within. Go over 100 only if AWS has raised yours.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 180, 365]

Conditions:
  PassesRoles: !Not [!Equals [!Join ["", !Ref ReplicaRoleArns], ""]]
  ReadsCredentials: !Not [!Equals [!Join ["", !Ref CredentialArns], ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  NamesAlertTopics: !Not [!Equals [!Join ["", !Ref AlertTopicArns], ""]]
  UsesKeys: !Not [!Equals [!Join ["", !Ref KmsKeyArns], ""]]
  MakesChanges: !Equals [!Ref ReadOnly, "false"]
  IsStrict: !Equals [!Ref StrictRights, "true"]
  NamesLaunchTemplates: !Not [!Equals [!Join ["", !Ref LaunchTemplateArns], ""]]
  LimitsImages: !Or [!Condition IsStrict, !Condition NamesLaunchTemplates]
  NamesClusters: !Not [!Equals [!Join ["", !Ref ClusterArns], ""]]
  WritesRecords: !And [!Condition MakesChanges, !Not [!Equals [!Join ["", !Ref CloudMapZoneArns], ""]]]

Globals:
  Function:
    Runtime: python3.13
    Handler: handler.handler
    Architectures: [!Ref Architecture]
    MemorySize: 512
    Layers: [!Ref CoreLayer]
    Environment:
      Variables:
        TRIMTAB_STACK: !Ref AWS::StackName
        TRIMTAB_TABLE: !Ref Table

Resources:
  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: trimtab and its dependencies, for both architectures
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      RetentionPolicy: Delete

  Table:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expires_at, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  # Dispatch: once a minute, a delayed message for each fleet and slot.

  TickQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 130
      MessageRetentionPeriod: 900
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt TickDeadLetters.Arn
        maxReceiveCount: 5  # a delivery that Lambda throttles counts too, although no tick ran

  TickDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 345600

  DispatchFunction:
    Type: AWS::Serverless::Function
    Metadata:
      SkipBuild: true  # one file with no dependencies of its own; building would need Python 3.13
    Properties:
      CodeUri: functions/dispatch
      Timeout: 55
      Role: !GetAtt DispatchRole.Arn
      LoggingConfig: {LogGroup: !Ref DispatchLogs}
      Environment:
        Variables:
          TRIMTAB_QUEUE_URL: !Ref TickQueue
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        EveryMinute:
          Type: ScheduleV2
          Properties:
            OmitName: true  # or SAM gives every stack's schedule the same name, and a second cannot be created
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
            ScheduleExpression: rate(1 minute)
            Input: '{"time": "<aws.scheduler.scheduled-time>"}'
            RetryPolicy: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}

  DispatchLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  DispatchRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: dispatch
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt DispatchLogs.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringEquals: {"dynamodb:LeadingKeys": [fleets]}
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt TickQueue.Arn

  # Tick: observe, decide, commit, act.

  TickFunction:
    Type: AWS::Serverless::Function
    Metadata:
      SkipBuild: true
    Properties:
      CodeUri: functions/tick
      Timeout: 120
      Role: !GetAtt TickRole.Arn
      LoggingConfig: {LogGroup: !Ref TickLogs}
      Environment:
        Variables:
          TRIMTAB_PROBE_FUNCTION: !Ref ProbeFunction
          TRIMTAB_STATE_MACHINE: !Ref DrainStateMachine
          TRIMTAB_METRIC_SET: !Ref MetricSet
          TRIMTAB_API_PERCENT: !Ref ApiRatePercent
          TRIMTAB_ALERT_TOPIC: !Ref AlertTopic
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Slots:
          Type: SQS
          Properties:
            Queue: !GetAtt TickQueue.Arn
            BatchSize: 1  # so that no fleet waits for another
            FunctionResponseTypes: [ReportBatchItemFailures]
        Alarms:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.cloudwatch]
              detail-type: [CloudWatch Alarm State Change]
              detail:
                alarmName: [{prefix: "trimtab:"}]
                state: {value: [ALARM]}
        SpotNotices:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type:
                - EC2 Spot Instance Interruption Warning
                - EC2 Instance Rebalance Recommendation
                - EC2 Capacity Reservation Instance Interruption Warning
        OwnedTaskStops:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ecs]
              detail-type: [ECS Task State Change]
              detail:
                startedBy: [{prefix: trimtab/}]
                desiredStatus: [STOPPED]
                lastStatus: [RUNNING, DEACTIVATING, STOPPED]  # any of these can be the first word of a stop
        ServiceTaskStops:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ecs]
              detail-type: [ECS Task State Change]
              detail:
                group: [{prefix: "service:"}]
                desiredStatus: [STOPPED]
                lastStatus: [RUNNING, DEACTIVATING, STOPPED]

  TickFromAlarmAction:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref TickFunction
      Action: lambda:InvokeFunction
      Principal: lambda.alarms.cloudwatch.amazonaws.com
      SourceAccount: !Ref AWS::AccountId
      SourceArn: !Sub arn:${AWS::Partition}:cloudwatch:${AWS::Region}:${AWS::AccountId}:alarm:trimtab:*

  TickFromTopic:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref TickFunction
      Action: lambda:InvokeFunction
      Principal: sns.amazonaws.com  # the ARN names the account, and SNS may not send a SourceAccount
      SourceArn: !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:*

  TickLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  TickRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns:
        - !Ref DrainPolicy  # a tick finishes a drain whose execution died
        - !Ref CapacityPolicy
        - !Ref AnnouncePolicy
      Policies:
        - PolicyName: tick
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt TickLogs.Arn
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt TickQueue.Arn
              - Effect: Allow
                Action: ["dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:BatchWriteItem", "dynamodb:ConditionCheckItem"]
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: states:StartExecution
                Resource: !Ref DrainStateMachine
              - Effect: Allow
                Action: states:DescribeExecution
                Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${DrainStateMachine.Name}:*
              - Sid: RegisterExceptWithAnotherStacksRouter
                Effect: Allow
                Action: ["elasticloadbalancing:RegisterTargets", "servicediscovery:RegisterInstance"]
                Resource:
                  - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
                  - !Sub arn:${AWS::Partition}:servicediscovery:${AWS::Region}:${AWS::AccountId}:service/*
                Condition:
                  StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
              - Sid: DescribeCallsTakeNoResource
                Effect: Allow
                Action:
                  - ec2:DescribeInternetGateways  # RegisterTargets makes this call and the next as its caller
                  - ec2:DescribeVpcs
                  - ec2:DescribeLaunchTemplateVersions
                  - autoscaling:DescribeScalingActivities
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeRules
                Resource: "*"
              - Effect: Allow
                Action: ecs:GetTaskProtection
                Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/*
              - Sid: WeighOnlyTaggedListenersAndRules
                Effect: Allow
                Action: ["elasticloadbalancing:ModifyListener", "elasticloadbalancing:ModifyRule"]
                Resource:
                  - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/app/*
                  - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener-rule/app/*
                Condition:
                  "Null": {"aws:ResourceTag/trimtab:fleet": "false"}
                  StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
              - Sid: LetTheFirstSpotLaunchCreateItsRole
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
                Condition:
                  StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}
              - Sid: LaunchOnlyTaggedInstances
                Effect: Allow
                Action: ec2:RunInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  "Null": {"aws:RequestTag/trimtab:fleet": "false"}
                  StringEquals: {"aws:RequestTag/trimtab:stack": !Ref AWS::StackName}
              - Sid: UseWhatLaunchTemplatesName
                Effect: Allow
                Action: ec2:RunInstances
                Resource:  # in any account, since images, subnets and reservations can be shared
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:image/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:snapshot/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:secondary-subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:secondary-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:key-pair/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:resource-groups:${AWS::Region}:*:group/*  # of capacity reservations
                  - !Sub arn:${AWS::Partition}:license-manager:${AWS::Region}:*:license-configuration:*
              - !If
                - IsStrict
                - Sid: LaunchOnlyInThisVpc
                  Effect: Deny
                  Action: ec2:RunInstances
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:*:subnet/*
                  Condition:  # a shared VPC's ARN has its owner's account
                    ArnNotLike: {"ec2:Vpc": !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"}
                - !Ref AWS::NoValue
              - !If
                - LimitsImages
                - Sid: BootOnlyALaunchTemplatesImage
                  Effect: Deny
                  Action: ec2:RunInstances
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:*:image/*
                  Condition:
                    BoolIfExists: {"ec2:IsLaunchTemplateResource": "false"}
                - !Ref AWS::NoValue
              - !If
                - NamesLaunchTemplates
                - Sid: LaunchOnlyFromNamedTemplates
                  Effect: Deny
                  Action: ec2:RunInstances
                  Resource: !Sub arn:${AWS::Partition}:ec2:*:*:image/*  # every launch has one
                  Condition:
                    ArnNotLike: {"ec2:LaunchTemplate": !Ref LaunchTemplateArns}
                - !Ref AWS::NoValue
              - Sid: ResolvePublicImageAliases
                Effect: Allow
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - Sid: TagOnlyAtLaunch
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*/*
                Condition:
                  StringEquals: {"ec2:CreateAction": RunInstances}
              - Sid: RunOnlyTaggedTasks
                Effect: Allow
                Action: ecs:RunTask
                Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task-definition/*
                Condition:
                  "Null": {"aws:RequestTag/trimtab:fleet": "false"}
                  StringEquals: {"aws:RequestTag/trimtab:stack": !Ref AWS::StackName}
              - Sid: TagTasksOnlyAtLaunch
                Effect: Allow
                Action: ecs:TagResource
                Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/*
                Condition:
                  StringEquals: {"ecs:CreateAction": RunTask}
              - Sid: SizeOnlyTaggedGroups
                Effect: Allow
                Action:
                  - ecs:UpdateService
                  - autoscaling:SetDesiredCapacity
                  - autoscaling:EnterStandby
                  - autoscaling:ExitStandby
                Resource:
                  - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:service/*
                  - !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
                Condition:
                  "Null": {"aws:ResourceTag/trimtab:fleet": "false"}
                  StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
              - Sid: ProtectTasksWhichLackTheirServicesTags
                Effect: Allow
                Action: ecs:UpdateTaskProtection
                Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/*
                Condition:
                  StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
              - !If
                - NamesClusters
                - Sid: RunAndProtectOnlyInNamedClusters
                  Effect: Deny
                  Action: ["ecs:RunTask", "ecs:UpdateTaskProtection"]
                  Resource: "*"
                  Condition:
                    ArnNotLike: {"ecs:cluster": !Ref ClusterArns}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: cloudwatch:GetMetricData
                Resource: "*"
              - Sid: ReadSignalsThatOtherAccountsMayShare
                Effect: Allow
                Action: ["sqs:GetQueueUrl", "sqs:GetQueueAttributes"]
                Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:*:*
              - Effect: Allow
                Action: aps:QueryMetrics
                Resource: !Sub arn:${AWS::Partition}:aps:*:${AWS::AccountId}:workspace/*
              - !If
                - ReadsCredentials
                - Effect: Allow
                  Action: ["secretsmanager:GetSecretValue", "ssm:GetParameter"]
                  Resource: !Ref CredentialArns
                - !Ref AWS::NoValue
              - !If
                - UsesKeys
                - Sid: DecryptCredentials
                  Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArns
                  Condition:
                    StringLike: {"kms:ViaService": [secretsmanager.*.amazonaws.com, ssm.*.amazonaws.com]}
                - !Ref AWS::NoValue
              - !If
                - UsesKeys
                - Sid: EncryptVolumesAtLaunch
                  Effect: Allow
                  Action:
                    - kms:Decrypt
                    - kms:DescribeKey
                    - kms:GenerateDataKeyWithoutPlaintext
                    - kms:ReEncryptFrom
                    - kms:ReEncryptTo
                  Resource: !Ref KmsKeyArns
                  Condition:
                    StringEquals: {"kms:ViaService": !Sub "ec2.${AWS::Region}.amazonaws.com"}
                - !Ref AWS::NoValue
              - !If
                - UsesKeys
                - Sid: LetEc2AttachEncryptedVolumes  # at a launch, and again at each start
                  Effect: Allow
                  Action: kms:CreateGrant
                  Resource: !Ref KmsKeyArns
                  Condition:
                    Bool: {"kms:GrantIsForAWSResource": "true"}
                    StringEquals: {"kms:ViaService": !Sub "ec2.${AWS::Region}.amazonaws.com"}
                - !Ref AWS::NoValue
              - !If
                - PassesRoles
                - Effect: Allow
                  Action: iam:PassRole
                  Resource: !Ref ReplicaRoleArns
                  Condition:
                    StringEquals: {"iam:PassedToService": [ec2.amazonaws.com, ecs-tasks.amazonaws.com]}
                - !Ref AWS::NoValue

  # This is not part of TickRole's own policy, whose limited size is kept for the ARNs in the parameters.
  CapacityPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read capacity reservations, and start the instances of warm pools.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: DescribeCallsTakeNoResource
            Effect: Allow
            Action:
              - ec2:DescribeAvailabilityZones
              - ec2:DescribeCapacityReservations
              - ec2:DescribeImages
            Resource: "*"
          - Effect: Allow
            Action: resource-groups:ListGroupResources
            Resource: !Sub arn:${AWS::Partition}:resource-groups:${AWS::Region}:*:group/*
          # Resource Groups may make these calls in the caller's name to list a group.
          - Effect: Allow
            Action: ["cloudformation:DescribeStacks", "cloudformation:ListStackResources", "tag:GetResources"]
            Resource: "*"
            Condition:
              Bool: {"aws:ViaAWSService": "true"}
          - !If
            - MakesChanges
            - Sid: StartOnlyParkedInstances
              Effect: Allow
              Action: ["ec2:StartInstances", "ec2:ModifyInstanceCapacityReservationAttributes"]
              Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
              Condition:
                "Null": {"aws:ResourceTag/trimtab:fleet": "false", "aws:ResourceTag/trimtab:warm": "false"}
                StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
            - !Ref AWS::NoValue
          - !If
            - MakesChanges
            - Sid: UseWhatParkedInstancesName
              Effect: Allow
              Action: ["ec2:StartInstances", "ec2:ModifyInstanceCapacityReservationAttributes"]
              Resource:
                - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*
                - !Sub arn:${AWS::Partition}:resource-groups:${AWS::Region}:*:group/*
                - !Sub arn:${AWS::Partition}:license-manager:${AWS::Region}:*:license-configuration:*
            - !Ref AWS::NoValue
          - !If
            - MakesChanges
            - Sid: RemoveOnlyTheWarmTag
              Effect: Allow
              Action: ec2:DeleteTags
              Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
              Condition:  # a call that names no key would remove every tag
                "Null": {"aws:ResourceTag/trimtab:fleet": "false", "aws:TagKeys": "false"}
                StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
                ForAllValues:StringEquals: {"aws:TagKeys": ["trimtab:warm"]}
            - !Ref AWS::NoValue
          - !If
            - IsStrict
            - Sid: StartOnlyWhatNamesThisStack
              Effect: Deny
              Action: ["ec2:StartInstances", "ec2:ModifyInstanceCapacityReservationAttributes", "ec2:DeleteTags"]
              Resource: !Sub arn:${AWS::Partition}:ec2:*:*:instance/*
              Condition:
                StringNotEquals: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
            - !Ref AWS::NoValue

  AnnouncePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Publish alerts and events about fleets.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sns:Publish
            Resource: !Ref AlertTopic
          - !If
            - NamesAlertTopics
            - {Effect: Allow, Action: "sns:Publish", Resource: !Ref AlertTopicArns}
            - !Ref AWS::NoValue
          - Effect: Allow
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            Condition:
              StringEquals: {"events:source": trimtab}

  # Probe: the only part in the VPC. It calls no AWS API.

  ProbeFunction:
    Type: AWS::Serverless::Function
    Metadata:
      SkipBuild: true
    Properties:
      CodeUri: functions/probe
      Timeout: 28
      MemorySize: 1024
      Role: !GetAtt ProbeRole.Arn
      LoggingConfig: {LogGroup: !Ref ProbeLogs}
      Environment:
        Variables:
          TRIMTAB_READ_ONLY: !Ref ReadOnly  # it changes model-aware routers over HTTP, which IAM cannot deny
      VpcConfig:
        SubnetIds: !Ref ProbeSubnets
        SecurityGroupIds: [!GetAtt ProbeSecurityGroup.GroupId]

  ProbeSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The trimtab probe. Let it in on the health and metrics ports of your replicas.
      VpcId: !Ref VpcId
      SecurityGroupEgress:
        - {IpProtocol: tcp, FromPort: 1, ToPort: 65535, CidrIp: 0.0.0.0/0}
        - {IpProtocol: udp, FromPort: 53, ToPort: 53, CidrIp: 0.0.0.0/0}  # for a VPC with its own DNS servers

  ProbeLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  ProbeRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: probe
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt ProbeLogs.Arn
              - Sid: LetLambdaJoinTheVpc
                Effect: Allow
                Action:
                  - ec2:CreateNetworkInterface
                  - ec2:DeleteNetworkInterface
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribeSubnets
                  - ec2:AssignPrivateIpAddresses
                  - ec2:UnassignPrivateIpAddresses
                Resource: "*"
              - Sid: KeepThoseRightsFromTheCode
                Effect: Deny
                Action: ec2:*
                Resource: "*"
                Condition:
                  "Null": {"lambda:SourceFunctionArn": "false"}

  # Drain: one execution for each batch of replicas that leave.

  DrainStateMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Type: STANDARD
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      DefinitionUri: infra/drain.asl.json
      DefinitionSubstitutions:
        DrainFunctionArn: !GetAtt DrainFunction.Arn
      Policies:
        - Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource: !GetAtt DrainFunction.Arn

  DrainFunction:
    Type: AWS::Serverless::Function
    Metadata:
      SkipBuild: true
    Properties:
      CodeUri: functions/drain
      Timeout: 120
      Role: !GetAtt DrainRole.Arn
      LoggingConfig: {LogGroup: !Ref DrainLogs}
      Environment:
        Variables:
          TRIMTAB_PROBE_FUNCTION: !Ref ProbeFunction
          TRIMTAB_API_PERCENT: !Ref ApiRatePercent

  DrainLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  DrainRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref DrainPolicy]
      Policies:
        - PolicyName: drain
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # These two are not in DrainPolicy, because a managed policy has less room for ARNs.
              - !If
                - ReadsCredentials
                - Effect: Allow
                  Action: ["secretsmanager:GetSecretValue", "ssm:GetParameter"]
                  Resource: !Ref CredentialArns
                - !Ref AWS::NoValue
              - !If
                - UsesKeys
                - Sid: DecryptCredentials
                  Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArns
                  Condition:
                    StringLike: {"kms:ViaService": [secretsmanager.*.amazonaws.com, ssm.*.amazonaws.com]}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt DrainLogs.Arn

  DrainPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Watch a fleet, take a replica out of routing, and stop it.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !GetAtt Table.Arn
          - Sid: WriteOnlyWhatIsShapedLikeAFact  # IAM cannot see a sort key, but a spec and a state have a version
            Effect: Allow
            Action: dynamodb:PutItem
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["fleet#*"]}
              ForAllValues:StringEquals: {"dynamodb:Attributes": [pk, sk, format, body, expires_at]}
          - Sid: UpdateOnlyVerdictsAndTokenBuckets
            Effect: Allow
            Action: dynamodb:UpdateItem
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["verdict#*", rates]}
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt ProbeFunction.Arn
          - Sid: DescribeCallsTakeNoResource
            Effect: Allow
            Action:
              - ec2:DescribeInstances
              - ec2:DescribeSubnets
              - autoscaling:DescribeAutoScalingGroups
              - autoscaling:DescribeWarmPool
              - ecs:ListTasks
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"
          - Effect: Allow
            Action: ["ecs:DescribeServices", "ecs:DescribeTasks", "ecs:DescribeContainerInstances"]
            Resource:
              - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:service/*
              - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/*
              - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:container-instance/*
          - Effect: Allow
            Action:
              - servicediscovery:GetService
              - servicediscovery:ListInstances
              - servicediscovery:GetInstancesHealthStatus
            Resource: !Sub arn:${AWS::Partition}:servicediscovery:${AWS::Region}:${AWS::AccountId}:service/*
          - !If
            - WritesRecords
            - Sid: CloudMapWritesRecordsAsItsCaller
              Effect: Allow
              Action: ["route53:GetHostedZone", "route53:ChangeResourceRecordSets"]
              Resource: !Ref CloudMapZoneArns
            - !Ref AWS::NoValue
          - !If
            - WritesRecords
            - Sid: CloudMapKeepsHealthChecksAsItsCaller
              Effect: Allow
              Action:
                - route53:ListHostedZonesByName
                - route53:GetHealthCheck
                - route53:CreateHealthCheck
                - route53:UpdateHealthCheck
                - route53:DeleteHealthCheck
              Resource: "*"
            - !Ref AWS::NoValue
          - Sid: DeregisterExceptFromAnotherStacksRouter
            Effect: Allow
            Action: ["elasticloadbalancing:DeregisterTargets", "servicediscovery:DeregisterInstance"]
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
              - !Sub arn:${AWS::Partition}:servicediscovery:${AWS::Region}:${AWS::AccountId}:service/*
            Condition:
              StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
          - Sid: StopOnlyTaggedInstances
            Effect: Allow
            Action: ["ec2:TerminateInstances", "ec2:StopInstances"]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              "Null": {"aws:ResourceTag/trimtab:fleet": "false"}
              StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
          - Sid: AddOnlyTheWarmTag
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              "Null": !If  # the strict denial below cannot name this action, which launches need too
                - IsStrict
                - {"aws:ResourceTag/trimtab:fleet": "false", "aws:TagKeys": "false", "aws:ResourceTag/trimtab:stack": "false"}
                - {"aws:ResourceTag/trimtab:fleet": "false", "aws:TagKeys": "false"}
              StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
              ForAllValues:StringEquals: {"aws:TagKeys": ["trimtab:warm"]}
          - Sid: StopOnlyTaggedTasksAndMembersOfTaggedGroups
            Effect: Allow
            Action: ["ecs:StopTask", "autoscaling:TerminateInstanceInAutoScalingGroup"]
            Resource:
              - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/*
              - !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
            Condition:
              "Null": {"aws:ResourceTag/trimtab:fleet": "false"}
              StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
          - !If
            - IsStrict
            - Sid: ChangeOnlyWhatNamesThisStack  # IAM is not told an instance's VPC, so only the tag can tell them apart
              Effect: Deny
              Action:
                - autoscaling:EnterStandby
                - autoscaling:ExitStandby
                - autoscaling:SetDesiredCapacity
                - autoscaling:TerminateInstanceInAutoScalingGroup
                - ec2:StopInstances
                - ec2:TerminateInstances
                - ecs:StopTask
                - ecs:UpdateService
                - elasticloadbalancing:DeregisterTargets
                - elasticloadbalancing:ModifyListener
                - elasticloadbalancing:ModifyRule
                - elasticloadbalancing:RegisterTargets
                - servicediscovery:DeregisterInstance
                - servicediscovery:RegisterInstance
              Resource: "*"
              Condition:
                StringNotEquals: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
            - !Ref AWS::NoValue
          - !If
            - MakesChanges
            - !Ref AWS::NoValue
            - Sid: ReadOnly  # it lists what stays, so that a right added to either role later is withheld too
              Effect: Deny
              NotAction:
                - aps:QueryMetrics
                - autoscaling:Describe*
                - cloudformation:DescribeStacks
                - cloudformation:ListStackResources
                - cloudwatch:GetMetricData
                - dynamodb:*
                - ec2:Describe*
                - ecs:Describe*
                - ecs:GetTaskProtection
                - ecs:List*
                - elasticloadbalancing:Describe*
                - events:PutEvents
                - kms:Decrypt
                - lambda:InvokeFunction
                - logs:*
                - resource-groups:ListGroupResources
                - secretsmanager:GetSecretValue
                - servicediscovery:Get*
                - servicediscovery:List*
                - sns:Publish
                - sqs:*
                - ssm:GetParameter
                - states:DescribeExecution
                - tag:GetResources
              Resource: "*"

  # Fleets as code: applies and deletes fleets for CloudFormation and Terraform.

  FleetFunction:
    Type: AWS::Serverless::Function
    Metadata:
      SkipBuild: true
    Properties:
      CodeUri: functions/fleet
      Timeout: 900  # a delete waits for drains
      Role: !GetAtt FleetRole.Arn
      LoggingConfig: {LogGroup: !Ref FleetLogs}

  FleetLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  FleetRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: fleet
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt FleetLogs.Arn
              - Effect: Allow
                Action: cloudformation:DescribeStacks  # its own stack, and whether a resource's stack is rolling back
                Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/*
              - Effect: Allow
                Action: ["dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:BatchWriteItem"]
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: [!GetAtt TickFunction.Arn, !GetAtt ProbeFunction.Arn]
              - !If
                - ReadsCredentials
                - Sid: CheckThatCredentialsExist
                  Effect: Allow
                  Action: ["secretsmanager:DescribeSecret", "ssm:GetParameter"]
                  Resource: !Ref CredentialArns
                - !Ref AWS::NoValue
              - Sid: DescribeCallsTakeNoResource
                Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - cloudwatch:GetMetricStatistics
                  - ec2:DescribeAvailabilityZones
                  - ec2:DescribeCapacityReservations
                  - ec2:DescribeImages
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeLaunchTemplateVersions
                  - ec2:DescribeSpotPriceHistory
                  - ec2:DescribeSubnets
                  - ecs:DescribeTaskDefinition
                  - ecs:ListTasks
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeRules
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - pricing:GetProducts
                Resource: "*"
              - Effect: Allow
                Action: ["ecs:DescribeClusters", "ecs:DescribeContainerInstances", "ecs:DescribeServices", "ecs:DescribeTasks"]
                Resource:
                  - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:container-instance/*
                  - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/*
                  - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:cluster/*
                  - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:service/*
              - Effect: Allow
                Action: servicediscovery:GetService
                Resource: !Sub arn:${AWS::Partition}:servicediscovery:${AWS::Region}:${AWS::AccountId}:service/*
              - Effect: Allow
                Action: ["sqs:GetQueueUrl", "sqs:GetQueueAttributes"]
                Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:*:*
              - Effect: Allow
                Action: resource-groups:ListGroupResources
                Resource: !Sub arn:${AWS::Partition}:resource-groups:${AWS::Region}:*:group/*
              - Effect: Allow  # as in CapacityPolicy
                Action: ["cloudformation:DescribeStacks", "cloudformation:ListStackResources", "tag:GetResources"]
                Resource: "*"
                Condition:
                  Bool: {"aws:ViaAWSService": "true"}
              - !If
                - MakesChanges
                - Sid: EmptyTheWarmPoolOfAFleetThatIsLeftRunning
                  Effect: Allow
                  Action: ec2:TerminateInstances
                  Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                  Condition:
                    "Null": !If
                      - IsStrict
                      - {"aws:ResourceTag/trimtab:fleet": "false", "aws:ResourceTag/trimtab:stack": "false"}
                      - {"aws:ResourceTag/trimtab:fleet": "false"}
                    StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
                - !Ref AWS::NoValue

  # The role cannot name the function in its own policy, because the function refers to the role.
  FleetWaitPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Let a delete go on waiting for drains in a new call of the function.
      Roles: [!Ref FleetRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt FleetFunction.Arn

  # Agent: for the roles of replicas that run `trimtab agent`. The stack attaches it to nothing.

  AgentPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Let a replica read its fleet, join and leave routing, and say that it is stopping.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["fleet#*"]}
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt TickFunction.Arn
          - Sid: DescribeCallsTakeNoResource
            Effect: Allow
            Action:
              - ec2:DescribeInstances
              - ec2:DescribeInternetGateways  # RegisterTargets makes this call and the next two as its caller
              - ec2:DescribeSubnets
              - ec2:DescribeVpcs
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"
          - Effect: Allow
            Action: ecs:DescribeTasks
            Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/*
          - Effect: Allow
            Action:
              - servicediscovery:GetService
              - servicediscovery:ListInstances
              - servicediscovery:GetInstancesHealthStatus
            Resource: !Sub arn:${AWS::Partition}:servicediscovery:${AWS::Region}:${AWS::AccountId}:service/*
          - !If  # left out, not denied: a Deny would take the user's own rights from their role
            - MakesChanges
            - Effect: Allow
              Action:
                - elasticloadbalancing:RegisterTargets
                - elasticloadbalancing:DeregisterTargets
                - servicediscovery:RegisterInstance
                - servicediscovery:DeregisterInstance
              Resource:
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
                - !Sub arn:${AWS::Partition}:servicediscovery:${AWS::Region}:${AWS::AccountId}:service/*
              Condition: !If
                - IsStrict
                - StringEquals: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
                - StringEqualsIfExists: {"aws:ResourceTag/trimtab:stack": !Ref AWS::StackName}
            - !Ref AWS::NoValue
          - !If
            - WritesRecords
            - Sid: CloudMapWritesRecordsAsItsCaller
              Effect: Allow
              Action: ["route53:GetHostedZone", "route53:ChangeResourceRecordSets"]
              Resource: !Ref CloudMapZoneArns
            - !Ref AWS::NoValue
          - !If
            - WritesRecords
            - Sid: CloudMapKeepsHealthChecksAsItsCaller
              Effect: Allow
              Action:
                - route53:ListHostedZonesByName
                - route53:GetHealthCheck
                - route53:CreateHealthCheck
                - route53:UpdateHealthCheck
                - route53:DeleteHealthCheck
              Resource: "*"
            - !Ref AWS::NoValue

  # Alarms cover the whole stack. Troubles are published only while they last, so silence is health.

  AlarmTopic:
    Type: AWS::SNS::Topic

  # Ticks publish here, and so do the alarms for what no tick can report.
  AlertTopic:
    Type: AWS::SNS::Topic

  NoTicksAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: For ten minutes no tick has completed, so nothing is being scaled. Run trimtab status.
      Metrics:
        - Id: silent  # a stack with no fleets dispatches and queues nothing, which is well
          Expression: IF(FILL(ticks, 0) == 0 AND (FILL(queued, 0) > 0 OR FILL(runs, 0) <= FILL(errors, 0)), 1, 0)
          ReturnData: true
        - Id: ticks
          ReturnData: false
          MetricStat:
            Metric: {Namespace: trimtab, MetricName: Ticks, Dimensions: [{Name: stack, Value: !Ref AWS::StackName}]}
            Period: 300
            Stat: Sum
        - Id: queued
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/SQS, MetricName: NumberOfMessagesSent, Dimensions: [{Name: QueueName, Value: !GetAtt TickQueue.QueueName}]}
            Period: 300
            Stat: Sum
        - Id: runs
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Invocations, Dimensions: [{Name: FunctionName, Value: !Ref DispatchFunction}]}
            Period: 300
            Stat: Sum
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref DispatchFunction}]}
            Period: 300
            Stat: Sum
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: breaching  # the schedule itself has stopped
      AlarmActions: [!Ref AlarmTopic, !Ref AlertTopic]
      OKActions: [!Ref AlertTopic]

  TickErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Three or more ticks failed within five minutes. Run trimtab status.
      Namespace: trimtab
      MetricName: TickErrors
      Dimensions:
        - {Name: stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 2
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic, !Ref AlertTopic]
      OKActions: [!Ref AlertTopic]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A scheduled tick failed, timed out or was throttled five times. Read the tick's log, then purge the dead-letter queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt TickDeadLetters.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic, !Ref AlertTopic]
      OKActions: [!Ref AlertTopic]

  HeldAtMaxAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: For 15 minutes a limit has held a fleet below the size that it wants. Run trimtab status.
      Namespace: trimtab
      MetricName: HeldAtMax
      Dimensions:
        - {Name: stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ShortAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: For two minutes a fleet has carried less than it needs, and no boot covers the gap. Run trimtab status.
      Namespace: trimtab
      MetricName: Short
      Dimensions:
        - {Name: stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1  # the tick has already waited, so the first report is enough
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  LaunchesFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: For ten minutes a fleet's launches have been refused, or have not started. Run trimtab status.
      Namespace: trimtab
      MetricName: LaunchesFailing
      Dimensions:
        - {Name: stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  DrainOverdueAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A draining replica should have been stopped by now, and is still billed. Run trimtab status.
      Namespace: trimtab
      MetricName: DrainOverdue
      Dimensions:
        - {Name: stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  BlindAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: For five minutes a fleet has had no readings, or its ticks have failed. Run trimtab status.
      Namespace: trimtab
      MetricName: Blind
      Dimensions:
        - {Name: stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SecondWriterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Something else keeps setting the count of a group that trimtab scales. Run trimtab status.
      Namespace: trimtab
      MetricName: SecondWriter
      Dimensions:
        - {Name: stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "x": 0, "y": 0, "width": 24, "height": 7, "properties": {
            "title": "Target and serving, by fleet", "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "yAxis": {"left": {"min": 0}}, "metrics": [
              [{"id": "target", "label": "Target", "expression":
                "SEARCH('{trimtab,fleet,stack} stack=\"${AWS::StackName}\" MetricName=\"Target\"', 'Maximum', 60)"}],
              [{"id": "serving", "label": "Serving", "expression":
                "SEARCH('{trimtab,fleet,stack} stack=\"${AWS::StackName}\" MetricName=\"Serving\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "x": 0, "y": 7, "width": 8, "height": 7, "properties": {
            "title": "Ticks a minute", "region": "${AWS::Region}", "period": 60, "stat": "Sum",
            "yAxis": {"left": {"min": 0}}, "metrics": [
              ["trimtab", "Ticks", "stack", "${AWS::StackName}"],
              ["trimtab", "TickErrors", "stack", "${AWS::StackName}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${TickFunction}"]]}},
          {"type": "metric", "x": 8, "y": 7, "width": 8, "height": 7, "properties": {
            "title": "Tick duration", "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "yAxis": {"left": {"min": 0}}, "metrics": [
              ["AWS/Lambda", "Duration", "FunctionName", "${TickFunction}"]]}},
          {"type": "metric", "x": 16, "y": 7, "width": 8, "height": 7, "properties": {
            "title": "Troubles", "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "yAxis": {"left": {"min": 0}}, "metrics": [
              ["trimtab", "Blind", "stack", "${AWS::StackName}"],
              ["trimtab", "Failing", "stack", "${AWS::StackName}"],
              ["trimtab", "Short", "stack", "${AWS::StackName}"],
              ["trimtab", "HeldAtMax", "stack", "${AWS::StackName}"],
              ["trimtab", "LaunchesFailing", "stack", "${AWS::StackName}"],
              ["trimtab", "DrainOverdue", "stack", "${AWS::StackName}"],
              ["trimtab", "SecondWriter", "stack", "${AWS::StackName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${TickDeadLetters.QueueName}",
                {"label": "Dead letters"}]]}}
        ]}

Outputs:
  Version:
    Description: The release of trimtab that the stack runs.
    Value: 0.2.0
  TableName:
    Value: !Ref Table
  TickFunctionArn:
    Description: The target for alarm actions and SNS subscriptions.
    Value: !GetAtt TickFunction.Arn
  TickFunctionName:
    Value: !Ref TickFunction
  FleetServiceToken:
    Description: The ServiceToken of Custom::TrimtabFleet, and the function that the Terraform module calls.
    Value: !GetAtt FleetFunction.Arn
  ProbeFunctionName:
    Value: !Ref ProbeFunction
  DrainStateMachineArn:
    Value: !Ref DrainStateMachine
  TickQueueUrl:
    Value: !Ref TickQueue
  VpcId:
    Value: !Ref VpcId
  ProbeSecurityGroupId:
    Description: Let this group in on the health and metrics ports of your replicas.
    Value: !GetAtt ProbeSecurityGroup.GroupId
  AlarmTopicArn:
    Description: Subscribe to hear the stack's alarms.
    Value: !Ref AlarmTopic
  AlertTopicArn:
    Description: Subscribe to hear which fleet is in trouble, and when that ends.
    Value: !Ref AlertTopic
  DashboardName:
    Value: !Ref Dashboard
  ReadOnly:
    Value: !Ref ReadOnly
  AgentPolicyArn:
    Description: Attach this to the roles of replicas that run trimtab agent.
    Value: !Ref AgentPolicy
