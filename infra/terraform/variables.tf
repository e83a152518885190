variable "service_token" {
  description = "The output FleetServiceToken of the trimtab stack."
  type        = string
}

variable "file" {
  description = "The text of the fleet file."
  type        = string
}

variable "on_delete" {
  description = "What a destroy does: drain, keep-running or keep-scaling."
  type        = string
  default     = "drain"

  validation {
    condition     = contains(["drain", "keep-running", "keep-scaling"], var.on_delete)
    error_message = "Write one of drain, keep-running, keep-scaling."
  }
}

variable "title" {
  description = "What trimtab's messages call the fleet's owner, such as the repository that holds this code."
  type        = string
  default     = "a Terraform module"
}
