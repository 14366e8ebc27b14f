FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/kvplan /usr/local/bin/

FROM debian:bookworm-slim
# git and ssh fetch repositories, curl is for the health check, and tini reaps what git leaves.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home kvplan \
    && install -d -o kvplan -g kvplan -m 700 /var/lib/kvplan
COPY --from=build /usr/local/bin/kvplan /usr/local/bin/
USER 10001
ENV KVPLAN_LISTEN=0.0.0.0:8700 KVPLAN_DATA_DIR=/var/lib/kvplan
VOLUME /var/lib/kvplan
EXPOSE 8700
HEALTHCHECK --interval=10s --timeout=3s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8700/readyz"]
ENTRYPOINT ["tini", "--", "kvplan"]
CMD ["serve"]
