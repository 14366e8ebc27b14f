variable "environment" {
  type    = string
  default = "staging"

  validation {
    condition     = contains(["staging", "production"], var.environment)
    error_message = "The environment is staging or production."
  }
}

variable "database_hosts" {
  description = "The primary, then its replicas."
  type        = list(string)
}

variable "database_password" {
  type      = string
  sensitive = true
}
