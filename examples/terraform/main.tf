# The settings of a small shop: one database, and a prefix for each service.

terraform {
  required_providers {
    consul = {
      source = "hashicorp/consul"
    }
  }
}

locals {
  root     = "shop/${var.environment}"
  services = yamldecode(file("${path.module}/services.yaml"))
}

module "database" {
  source = "./modules/database"

  prefix   = "${local.root}/database/"
  hosts    = var.database_hosts
  password = var.database_password
}

module "service" {
  source   = "./modules/service"
  for_each = local.services

  prefix       = "${local.root}/services/${each.key}/"
  settings     = each.value
  database_url = module.database.url
}

# The on-call engineer flips this key by hand, so it is read and never written.
data "consul_keys" "operations" {
  key {
    name    = "maintenance"
    path    = "operations/maintenance"
    default = "false"
  }
}

resource "consul_keys" "gateway" {
  key {
    path   = "${local.root}/gateway/routes.conf"
    delete = true
    value = templatefile("${path.module}/templates/routes.conf.tftpl", {
      ports       = { for name, service in module.service : name => service.port }
      maintenance = tobool(data.consul_keys.operations.var.maintenance)
    })
  }
}
