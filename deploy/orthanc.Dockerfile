# Debian's Orthanc, which is the build that the tests run against.
FROM debian:bookworm-slim

RUN apt-get update && apt-get install -y --no-install-recommends dcmtk orthanc && rm -r /var/lib/apt/lists
COPY deploy/orthanc.json deploy/forward.lua /etc/mammoseg-orthanc/

USER orthanc
VOLUME /var/lib/orthanc
EXPOSE 4242 8042
HEALTHCHECK --interval=60s --timeout=30s CMD ["echoscu", "127.0.0.1", "4242"]
CMD ["/usr/sbin/Orthanc", "/etc/mammoseg-orthanc/orthanc.json"]
