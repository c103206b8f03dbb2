# An Orthanc archive that forwards mammograms to a mammoseg node, and stores its results. See docs/deployment.md.
x-unprivileged: &unprivileged
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped

services:
  mammoseg:
    <<: *unprivileged
    build: .
    mem_limit: 6g
    stop_grace_period: 10m  # to finish the current study and write the tables
    volumes:
      - results:/var/lib/mammoseg
      - ./deploy/mammoseg.toml:/etc/mammoseg.toml:ro

  orthanc:
    <<: *unprivileged
    build:
      context: .
      dockerfile: deploy/orthanc.Dockerfile
    depends_on:
      mammoseg:
        condition: service_healthy
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?set the password of Orthanc's web interface}
    ports:
      - 127.0.0.1:4242:4242
      - 127.0.0.1:8042:8042
    volumes:
      - archive:/var/lib/orthanc

volumes:
  archive:
  results:
