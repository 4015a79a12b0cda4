# Two replicas on one PostgreSQL. docs/operations.md has the commands.
services:
  lowtide:
    build: .
    environment:
      LOWTIDE_STORE: postgresql://lowtide@postgres/lowtide
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    deploy:
      replicas: 2
    ports:
      - "127.0.0.1:4000-4001:4000"
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 70s # streams get 60 s to finish
    restart: unless-stopped
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: lowtide
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "lowtide"]
      interval: 2s
      retries: 30
    restart: unless-stopped
volumes:
  store:
