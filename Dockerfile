# Two targets: `cpu`, the default, and `cuda`. See docs/operations.md.
FROM debian:bookworm-slim AS base

# A worker compiles as it runs, so the compilers stay. Triton needs Python's headers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates g++ libseccomp2 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/shapetune \
    && useradd --uid 10001 --user-group --home-dir /var/lib/shapetune --shell /usr/sbin/nologin shapetune \
    && install -d -o shapetune -g shapetune -m 700 /var/lib/shapetune /var/lib/shapetune-locks

ENV PATH=/opt/shapetune/bin:$PATH \
    SHAPETUNE_DATA=/var/lib/shapetune \
    SHAPETUNE_LOCKS=/var/lib/shapetune-locks \
    SHAPETUNE_HOST=0.0.0.0 \
    SHAPETUNE_LOG_FORMAT=json
COPY pyproject.toml README.md /src/
COPY migrations /src/migrations
COPY app /src/app

VOLUME ["/var/lib/shapetune"]
EXPOSE 8700
HEALTHCHECK --interval=30s --timeout=10s --start-period=120s CMD ["shapetune", "health"]
ENTRYPOINT ["shapetune"]
CMD ["serve"]


# CUDA's libraries come as wheels, and the NVIDIA container runtime mounts the host's driver. CUDA is 12 or 13.
FROM base AS cuda
ARG CUDA=13
RUN pip install --no-cache-dir "/src[server,postgres,cuda$CUDA]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=$CUDA.0"
USER 10001:10001


FROM base AS cpu
RUN pip install --no-cache-dir '/src[server,postgres]'
USER 10001:10001
