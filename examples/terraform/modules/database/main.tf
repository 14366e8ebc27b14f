variable "prefix" {
  type = string
}

variable "hosts" {
  type = list(string)

  validation {
    condition     = length(var.hosts) > 0
    error_message = "A database needs a primary."
  }
}

variable "password" {
  type      = string
  sensitive = true
}

resource "consul_key_prefix" "this" {
  path_prefix = var.prefix

  subkeys = {
    primary  = var.hosts[0]
    replicas = jsonencode(slice(var.hosts, 1, length(var.hosts)))
    password = var.password
  }
}

output "url" {
  value      = "postgres://${var.hosts[0]}:5432/shop"
  depends_on = [consul_key_prefix.this]
}
