# docker compose -f deploy/compose.yaml up --detach
services:
  octstream:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # The container shares the host's loopback, so the scanner reaches it, and no other machine does.
    network_mode: host
    command: [serve, --config, /etc/octstream/octstream.toml]
    volumes:
      - ./octstream.toml:/etc/octstream/octstream.toml:ro
      - scans:/scans
      - cache:/cache
    restart: unless-stopped
    stop_grace_period: 60s
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local

volumes:
  scans:
  cache:
