# One server, PostgreSQL, Redis and two workers. docs/kit.md says how to make the .env beside it.
name: turbofan

x-turbofan: &turbofan
  image: turbofan
  restart: unless-stopped
  volumes: ["${DAGS:-../examples}:/srv/dags:ro"]
  # Keep this 30 s above the grace.
  stop_grace_period: 330s

x-shared-settings: &shared-settings
  TURBOFAN_BROKER_URL: redis://:${BROKER_PASSWORD:?}@broker:6379/0
  TURBOFAN_WORKER_TOKEN: ${WORKER_TOKEN:?}
  TURBOFAN_SHUTDOWN_GRACE_S: "300"
  AIRFLOW__API__BASE_URL: http://localhost:8080

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: turbofan
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, turbofan]
      interval: 2s
      retries: 30

  broker:
    image: redis:7
    restart: unless-stopped
    # It keeps nothing, since the scheduler sends again what is lost.
    command: [redis-server, --save, "", --requirepass, "${BROKER_PASSWORD:?}"]

  server:
    <<: *turbofan
    build: {context: .., dockerfile: deploy/Containerfile}
    command: [serve, --dags, /srv/dags, --host, 0.0.0.0]
    environment:
      <<: *shared-settings
      TURBOFAN_EXECUTOR: celery
      TURBOFAN_DATABASE_URL: postgresql://turbofan:${DATABASE_PASSWORD:?}@database:5432/turbofan
      TURBOFAN_FERNET_KEY: ${FERNET_KEY:?}
      TURBOFAN_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?}
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      database: {condition: service_healthy}
      broker: {condition: service_started}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8080/health/ready", timeout=5)
      interval: 10s
      start_period: 60s

  worker:
    <<: *turbofan
    pull_policy: never
    command: [worker, --server, "http://server:8080", --concurrency, "8"]
    environment: *shared-settings
    deploy: {replicas: 2}
    depends_on:
      server: {condition: service_healthy}

volumes:
  database:
