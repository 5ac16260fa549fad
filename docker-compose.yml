# NATS with JetStream, Redis and two order workers, on this machine only.
#
#   docker compose up --build --wait
#   docker compose exec -T worker-1 orderworker send - < events.jsonl
#   docker compose exec worker-1 orderworker show ORDER_ID
name: onceflow

x-health: &health
  interval: 5s
  timeout: 3s
  retries: 5
  start_period: 20s

x-worker: &worker
  build:
    context: .
    # Names the deploy in dead letters and status.
    args: {ONCEFLOW_BUILD: "${ONCEFLOW_BUILD:-}"}
  command: [orderworker, run]
  environment:
    ONCEFLOW_NATS: nats://nats:4222
    ONCEFLOW_STORE: redis://redis:6379
    ONCEFLOW_HTTP: 0.0.0.0:8080
  depends_on:
    nats: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    <<: *health
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  # Time to drain after SIGTERM.
  stop_grace_period: 45s

services:
  nats:
    image: nats:2.15-alpine
    command: [nats-server, --config, /etc/nats/onceflow.conf, --store_dir, /data]
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:8222:8222"]
    volumes:
      - ./deploy/nats.conf:/etc/nats/onceflow.conf:ro
      - nats-data:/data
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    restart: unless-stopped

  redis:
    image: redis:8-alpine
    command: [redis-server, /etc/redis/onceflow.conf, --dir, /data]
    ports: ["127.0.0.1:6379:6379"]
    volumes:
      - ./deploy/redis.conf:/etc/redis/onceflow.conf:ro
      - redis-data:/data
    healthcheck:
      <<: *health
      # While it loads its data, Redis answers with an error instead.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
    restart: unless-stopped

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8081:8080"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8082:8080"]

volumes:
  nats-data:
  redis-data:
