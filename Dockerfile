# The DICOM node. See docs/deployment.md.
FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /build/
COPY src /build/src
RUN pip install --no-cache-dir --only-binary=:all: /build && rm -r /build
RUN useradd --uid 10001 --home-dir /tmp mammoseg && install -d -o mammoseg -m 0700 /var/lib/mammoseg
COPY deploy/mammoseg.toml /etc/mammoseg.toml

USER 10001
VOLUME /var/lib/mammoseg
EXPOSE 11112
HEALTHCHECK --interval=60s --timeout=30s --start-period=120s CMD ["mammoseg", "status", "/var/lib/mammoseg", "--liveness"]
CMD ["mammoseg", "serve", "--config", "/etc/mammoseg.toml"]
