# POSTGRES_PASSWORD=... docker compose up --build --wait
# Add `--profile gpu` before `up` for the GPU worker. See docs/operations.md.
name: shapetune

x-unprivileged: &unprivileged
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [store]

x-shapetune: &shapetune
  <<: *unprivileged
  build: {context: ., target: cpu}
  environment:
    SHAPETUNE_DATABASE: postgresql://shapetune@postgres/shapetune
    # Not in the address, where characters such as @ and / would need escaping.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the database}
  depends_on:
    postgres: {condition: service_healthy}
  read_only: true
  # Kernels load libraries that they have compiled here.
  tmpfs: ["/tmp:exec,mode=1777,size=4g"]
  stop_grace_period: 30s

x-worker: &worker
  <<: *shapetune
  pids_limit: 16384
  mem_limit: ${WORKER_MEMORY:-0}

services:
  postgres:
    <<: *unprivileged
    image: postgres:17
    user: postgres
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: shapetune
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    healthcheck:
      # Over TCP, since the server that sets the database up answers on the Unix socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shapetune]
      interval: 5s
      start_period: 60s

  api:
    <<: *shapetune
    command: [serve, --no-worker]
    networks: [store, clients]
    ports: ["${API_ADDRESS:-127.0.0.1:8700}:8700"]
    volumes: ["api:/var/lib/shapetune"]

  cpu-worker:
    <<: *worker
    command: [worker, --devices=cpu]
    volumes: ["cpu-worker:/var/lib/shapetune", "locks:/var/lib/shapetune-locks"]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {context: ., target: cuda, args: {CUDA: "${CUDA:-13}"}}
    command: [worker, --devices=cuda]
    volumes: ["gpu-worker:/var/lib/shapetune", "locks:/var/lib/shapetune-locks"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

networks:
  clients:
  store: {internal: true}  # workers have no route out

volumes:
  postgres:
  api:
  cpu-worker:
  gpu-worker:
  locks: {name: shapetune-locks}  # one for the host, whatever the project's name
