output "database_url" {
  value = module.database.url
}

output "ports" {
  value = { for name, service in module.service : name => service.port }
}
