# Put the secrets that .env.example names in .env, then: docker compose up --build
# docs/deploy.md gives the reason for each restriction.
name: callyard

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  logging:
    driver: local # it rotates its files

x-app: &app
  <<: *hardened
  build: .
  user: "65534:65534"
  tmpfs: ["/tmp:size=16m,mode=1777"]
  mem_limit: 512m
  memswap_limit: 512m
  cpus: 1
  pids_limit: 256

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?set it in .env, as .env.example shows}@redis:6379/0

x-after-redis: &after-redis
  redis:
    condition: service_healthy

services:
  redis:
    <<: *hardened
    image: redis:7.4-bookworm
    user: "999:999" # the image's own, which owns /data
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env, as .env.example shows}
    # The configuration goes in on standard input, to keep the password out of the process list.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$$REDISCLI_AUTH"
        dir /data
        save ""
        appendonly yes
        appendfsync always
        maxmemory 512mb
        maxmemory-policy noeviction
        END
    volumes: ["ledger:/data"]
    networks: [ledger]
    mem_limit: 1536m # room for the fork that rewrites the append-only file
    memswap_limit: 1536m
    pids_limit: 64
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      timeout: 2s
      start_period: 60s

  worker:
    <<: *app
    command: [callyard, worker, "workers.tools:tools"]
    environment:
      CALLYARD_URL: *redis-url
      RATES_URL: ${RATES_URL:-http://rates:8700}
      RATES_KEY: ${RATES_KEY:-}
    networks: [default, ledger]
    depends_on: *after-redis
    tmpfs: ["/tmp:size=256m,mode=1777"]
    mem_limit: 4g
    memswap_limit: 4g
    cpus: 2
    pids_limit: 2048 # threads count too, and a worker may have 256 runners
    stop_grace_period: 35s # running calls get 25 s, and then the worker hands back what is left
    healthcheck:
      test: [CMD, callyard, health]
      interval: 15s
      timeout: 10s
      start_period: 30s

  rates:
    <<: *app
    command: [python, -m, workers.rates_service, --host, 0.0.0.0]
    environment:
      RATES_KEY: ${RATES_KEY:-}

  producer:
    <<: *app
    command: [python, -m, producer, --every, "30"]
    environment:
      CALLYARD_URL: *redis-url
    networks: [ledger]
    depends_on:
      worker:
        condition: service_healthy
      rates:
        condition: service_started

  flower:
    <<: *app
    command: [callyard, flower, --host, 0.0.0.0]
    environment:
      CALLYARD_URL: *redis-url
      CALLYARD_FLOWER_LOGIN: ${CALLYARD_FLOWER_LOGIN:?set it in .env as user:password}
    networks: [default, ledger]
    depends_on: *after-redis
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]

networks:
  ledger:
    internal: true

volumes:
  ledger:
