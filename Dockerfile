FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/kvplan /usr/local/bin/

FROM golang:1-bookworm AS sops
RUN CGO_ENABLED=0 go install github.com/getsops/sops/v3/cmd/sops@v3.13.1

FROM debian:bookworm-slim
# git and ssh fetch repositories, curl is for the health check, and tini reaps what git leaves.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home kvplan \
    && install -d -o kvplan -g kvplan -m 700 /var/lib/kvplan
COPY --from=build /usr/local/bin/kvplan /usr/local/bin/
COPY --from=sops /go/bin/sops /usr/local/bin/
USER 10001
ENV KVPLAN_LISTEN=0.0.0.0:8700 KVPLAN_DATA_DIR=/var/lib/kvplan
VOLUME /var/lib/kvplan
EXPOSE 8700
# It follows the server's port and its use of TLS. The certificate is not for 127.0.0.1, and nothing secret is sent.
HEALTHCHECK --interval=10s --timeout=3s \
    CMD curl --fail --silent --insecure --noproxy '*' "http${KVPLAN_TLS_CERT:+s}://127.0.0.1:${KVPLAN_LISTEN##*:}/readyz"
ENTRYPOINT ["tini", "--", "kvplan"]
CMD ["serve"]
