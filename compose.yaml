# Untested: written without a Docker engine at hand. Two replicas that share Valkey and PostgreSQL.
#
#   docker compose run --rm gateway keys create admin --admin
#   docker compose up
services:
  gateway:
    build: .
    deploy:
      replicas: 2
    ports: ["127.0.0.1:8787-8788:8787"]
    environment: [OPENAI_API_KEY, ANTHROPIC_API_KEY, GROQ_API_KEY]
    configs:
      - { source: headstart, target: /home/headstart/headstart.toml }
    stop_grace_period: 40s # longer than server.drain
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      valkey: { condition: service_started }

  valkey:
    image: valkey/valkey:8

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: headstart
      POSTGRES_PASSWORD: headstart # its port is not published
    volumes: ["records:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, headstart]
      interval: 2s
      retries: 30

configs:
  headstart:
    content: |
      [server]
      redis_url = "redis://valkey:6379/0"
      database_url = "postgresql://headstart:headstart@postgres/headstart"

volumes:
  records:
