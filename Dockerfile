FROM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /out/ ./cmd/orderworker ./cmd/onceflow

# Alpine brings root certificates, and wget for health checks.
FROM alpine:3
RUN adduser -D -H -u 10001 onceflow && mkdir /data && chown onceflow /data
COPY --from=build /out/ /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 10001
# Only the embedded NATS server and SQLite write here. Mount a volume to use them.
WORKDIR /data
ENV ONCEFLOW_DATA=/data ONCEFLOW_HTTP=0.0.0.0:8080
# .git is left out of the build, so name the deploy for dead letters and status:
#   docker build --build-arg ONCEFLOW_BUILD="$(git describe --always --dirty)" .
ARG ONCEFLOW_BUILD=""
ENV ONCEFLOW_BUILD=$ONCEFLOW_BUILD
EXPOSE 8080
CMD ["orderworker", "run"]
