# Written by fedtab, and again at each start with --compose.
services:
  site:
    image: ${FEDTAB_IMAGE:?name the image}
    user: ${FEDTAB_USER:?give your uid:gid}
    init: true
    restart: unless-stopped
    stop_grace_period: 15s
    read_only: true
    tmpfs:
    - /tmp:mode=1777
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    healthcheck:
      test:
      - CMD
      - python
      - -m
      - deploy.services.health
      - 127.0.0.1:9099
      interval: 20s
      timeout: 15s
      start_period: 5m
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: '3'
    command:
    - python
    - -m
    - deploy.services
    - site
    - /opt/kit
    - --data
    - /opt/data/${FEDTAB_TABLE:?give a file name with the suffix of your table}
    - --mounted
    - --health
    - 127.0.0.1:9099
    volumes:
    - type: bind
      bind:
        propagation: rprivate
      source: .
      target: /opt/kit
      read_only: true
    - type: bind
      bind:
        propagation: rprivate
      source: ./state
      target: /opt/kit/state
    - type: bind
      bind:
        propagation: rprivate
      source: ${FEDTAB_DATA:?give the absolute path of your table}
      target: /opt/data/${FEDTAB_TABLE}
      read_only: true
    environment:
    - https_proxy
    - HTTPS_PROXY
    - no_proxy
    - NO_PROXY
