variable "prefix" {
  type = string
}

variable "database_url" {
  type = string
}

variable "settings" {
  type = object({
    port      = number
    replicas  = optional(number, 2)
    log_level = optional(string, "info")
    features  = optional(map(bool), {})
  })
}

resource "consul_key_prefix" "this" {
  path_prefix = var.prefix

  subkeys = merge(
    {
      port         = var.settings.port
      replicas     = var.settings.replicas
      log_level    = var.settings.log_level
      database_url = var.database_url
    },
    { for name, is_on in var.settings.features : "features/${name}" => is_on },
  )

  # The autoscaler takes this key over once it exists.
  lifecycle {
    ignore_changes = [subkeys["replicas"]]
  }
}

output "port" {
  value = var.settings.port
}
