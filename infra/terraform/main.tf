# One trimtab fleet, applied by the fleet function of a trimtab stack. docs/infrastructure-as-code.md explains it.

terraform {
  required_version = ">= 1.4"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.1"
    }
  }
}

# Its random ID is recorded as the fleet's owner.
resource "terraform_data" "owner" {}

locals {
  request = {
    owner = terraform_data.owner.id
    title = var.title
    file  = var.file
  }
  check = jsondecode(data.aws_lambda_invocation.check.result)
}

# This checks the file against the account during each plan, and changes nothing.
data "aws_lambda_invocation" "check" {
  function_name = var.service_token
  input         = jsonencode(local.request)
}

resource "aws_lambda_invocation" "fleet" {
  function_name   = var.service_token
  lifecycle_scope = "CRUD"
  # The token changes whenever the stack's fleet differs from the file, as after drift or an update that failed.
  input = jsonencode(merge(local.request, { on_delete = var.on_delete, token = local.check.token }))

  lifecycle {
    # A change of function would be a delete and then a create, which would drain the fleet.
    ignore_changes = [function_name]

    precondition {
      condition     = local.check.problem == ""
      error_message = local.check.problem
    }
  }
}
