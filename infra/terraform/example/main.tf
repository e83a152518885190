# A vLLM fleet on a launch template and a target group that already exist.
#
#   tofu init && tofu apply -var 'subnets=["subnet-0a1"]' -var launch_template=lt-... -var target_group=arn:...

variable "trimtab_stack" {
  type    = string
  default = "trimtab"
}

variable "launch_template" {
  type = string
}

variable "subnets" {
  type = list(string)
}

variable "target_group" {
  type = string
}

variable "max_replicas" {
  type    = number
  default = 10
}

data "aws_cloudformation_stack" "trimtab" {
  name = var.trimtab_stack
}

module "chat" {
  source        = "./.."
  service_token = data.aws_cloudformation_stack.trimtab.outputs.FleetServiceToken

  # If this configuration makes the launch template, name its latest_version too, so that a new version is an update.
  file = <<-FLEET
    name: chat
    replicas: {min: 1, max: ${var.max_replicas}}
    compute:
      ec2:
        launch_template: ${var.launch_template}
        subnets: ${jsonencode(var.subnets)}
    traffic: {target_group: "${var.target_group}"}
    signals:
      - {scrape: vllm, target: 25}
    drain: {timeout: 5m} # at most the target group's deregistration delay
  FLEET
}

output "warnings" {
  value = module.chat.warnings
}
