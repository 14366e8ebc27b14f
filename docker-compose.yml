# kvplan, Consul and Postgres on one machine, reachable from that machine only: `docker compose up`.
#
# The default token and key are for trying it out. For anything else, set your own before the first start, and keep
# .env, since the database cannot be read without the key:
#
#   printf 'KVPLAN_ADMIN_TOKEN=%s\nKVPLAN_ENCRYPTION_KEY=%s\n' "$(openssl rand -hex 24)" "$(openssl rand -base64 32)" >.env
name: kvplan

services:
  kvplan:
    build: .
    ports: ["127.0.0.1:8700:8700"]
    environment:
      CONSUL_HTTP_ADDR: consul:8500
      KVPLAN_DATABASE_URL: postgres://kvplan:${POSTGRES_PASSWORD:-kvplan}@postgres/kvplan
      KVPLAN_ADMIN_TOKEN: ${KVPLAN_ADMIN_TOKEN:-insecure-token-for-trying-kvplan-out}
      KVPLAN_ENCRYPTION_KEY: ${KVPLAN_ENCRYPTION_KEY:-aW5zZWN1cmUta2V5LWZvci10cnlpbmctaXQtb3V0ISE=}
      KVPLAN_PUBLIC_URL: http://127.0.0.1:8700
    depends_on:
      consul: { condition: service_healthy }
      postgres: { condition: service_healthy }
    # A stop takes up to 15 seconds, and Docker allows 10 by default.
    stop_grace_period: 20s
    restart: unless-stopped

  consul:
    image: hashicorp/consul:2.1
    command: agent -server -bootstrap-expect=1 -node=consul -client=0.0.0.0 -ui
    environment:
      # By default a server that has been off for a week refuses to start. One that is alone has no cluster to harm.
      CONSUL_LOCAL_CONFIG: '{"server_rejoin_age_max": "876000h"}'
    ports: ["127.0.0.1:8500:8500"]
    volumes: ["consul:/consul/data"]
    healthcheck:
      test: ["CMD", "consul", "operator", "raft", "list-peers"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: kvplan
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-kvplan}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=kvplan"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  consul:
  postgres:
