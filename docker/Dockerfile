# From the repository's root: docker build --file docker/Dockerfile --tag streamshard:0.1.0 .

FROM python:3.13-slim AS build
ARG EXTRAS=http
WORKDIR /source
COPY pyproject.toml README.md ./
COPY schemas schemas
COPY pytest_streamshard pytest_streamshard
COPY streamshard streamshard
# The package is this source tree, which has no version to pin.
# hadolint ignore=DL3013
RUN python -m venv /opt/streamshard \
    && /opt/streamshard/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home streamshard \
    && install --directory --owner 10001 --group 10001 /var/lib/streamshard
COPY --from=build /opt/streamshard /opt/streamshard
ENV PATH=/opt/streamshard/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STREAMSHARD_STATE_DIR=/var/lib/streamshard \
    STREAMSHARD_HTTP=0.0.0.0:8080 \
    STREAMSHARD_LOG_FORMAT=json
WORKDIR /app
USER 10001:10001
VOLUME /var/lib/streamshard
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s --retries=6 \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/healthz')"]
ENTRYPOINT ["streamshard"]
CMD ["--help"]
