"""The Auto Scaling groups and ECS services of a smoke run. They are made with the user's own rights."""

from tests.smoke.stacks import text_of


def make_group(run, group, **more):
    run.session.client("autoscaling").create_auto_scaling_group(
        AutoScalingGroupName=group,
        LaunchTemplate={"LaunchTemplateId": run.made["LaunchTemplate"], "Version": "1"},
        VPCZoneIdentifier=run.made["Subnet"],
        MinSize=0,
        MaxSize=2,
        DesiredCapacity=1,
        **more,
    )


def make_service(run, service, count, network, **more):
    client = run.session.client("ecs")
    client.create_cluster(clusterName=run.name)
    container = {
        "name": "server",
        "image": "python:3.13-alpine",
        "memory": 512,
        "command": ["python", "-c", text_of("stand_in.py"), "0.0.0.0", str(run.port)],
        "portMappings": [{"containerPort": run.port}],
    }
    definition = client.register_task_definition(
        family=run.name,
        networkMode="awsvpc",
        requiresCompatibilities=["FARGATE"],
        containerDefinitions=[container],
        cpu="256",
        memory="512",
    )["taskDefinition"]["taskDefinitionArn"]
    client.create_service(
        cluster=run.name,
        serviceName=service,
        taskDefinition=definition,
        desiredCount=count,
        launchType="FARGATE",
        networkConfiguration={"awsvpcConfiguration": network},
        **more,
    )
