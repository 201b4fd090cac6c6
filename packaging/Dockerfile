# From the project's root: docker build -f packaging/Dockerfile -t weir .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    build-essential perl pkg-config libclang-dev libssl-dev zlib1g-dev libcurl4-openssl-dev
WORKDIR /source
COPY . .
# This compiles RocksDB into the binary, which is slow, so the output is kept between builds.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/output \
    cargo install --locked --path server --root /usr/local --target-dir /output

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --user-group --create-home --home-dir /var/lib/weir weir
COPY --from=build /usr/local/bin/weir /usr/local/bin/weir
USER weir
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
# A container's ports are beyond loopback, so the server also needs WEIR_PASSWORD.
ENV WEIR_LISTEN=0.0.0.0:5477 WEIR_HTTP=0.0.0.0:5478 WEIR_DATA_DIR=/var/lib/weir/data
EXPOSE 5477 5478
ENTRYPOINT ["weir"]
CMD ["serve"]
