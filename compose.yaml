# Two API replicas and two workers on PostgreSQL. Start it with:
#   GLM_API_KEY=… POSTGRES_PASSWORD=… docker compose up --build
x-service: &service
  build: .
  restart: unless-stopped
  stop_grace_period: 15s
  volumes: [data:/data]
  depends_on:
    database: { condition: service_healthy }

x-database: &database
  GLM_DATABASE_URL: postgresql://glm@database/glm
  PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}

services:
  api:
    <<: *service
    command: [glm-service, serve, --fit-workers, "0"]
    environment:
      <<: *database
      GLM_API_KEY: ${GLM_API_KEY:?Choose an API key}
    ports: ["127.0.0.1:8000-8001:8000"]
    deploy: { replicas: 2 }

  worker:
    <<: *service
    command: [glm-service, worker, --fit-workers, "1"]
    environment: *database
    healthcheck: { disable: true }
    deploy: { replicas: 2 }

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: glm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, glm]
      interval: 2s
      retries: 30

volumes:
  data:
  database:
