output "name" {
  description = "The fleet's name."
  value       = jsondecode(aws_lambda_invocation.fleet.result).name
}

output "warnings" {
  description = "What trimtab apply would have warned of."
  value       = jsondecode(aws_lambda_invocation.fleet.result).warnings
}
