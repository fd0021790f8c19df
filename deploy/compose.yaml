# The containers of every deployment. `fedtab up --compose` (or deploy/up.sh) fills in the
# variables, repeats `site` for each table, and runs the result: see docs/compose.md.
# A lab's coordinator takes `coordinator` alone, and a site's kit takes `site` alone.

x-confined: &confined
  image: ${FEDTAB_IMAGE:?name the image}
  user: ${FEDTAB_USER:?give your uid:gid}
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, python, -m, deploy.services.health, "127.0.0.1:9099"]
    interval: 20s
    timeout: 15s
    start_period: 5m
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

# Naming the propagation, though it is the default, makes Compose accept colons in paths.
x-bind: &bind {type: bind, bind: {propagation: rprivate}}

services:
  # The SuperLink, the ServerApp's executor and the gateway. The CA's key stays on the host.
  coordinator:
    <<: *confined
    command: [python, -m, deploy.services, coordinator, /opt/lab, --health, "127.0.0.1:9099"]
    networks: [control, sites]
    ports: ["127.0.0.1:${FEDTAB_PORT}:${FEDTAB_PORT}"]
    volumes:
      - {<<: *bind, source: "${FEDTAB_LAB}/ca.crt", target: /opt/lab/ca.crt, read_only: true}
      - {<<: *bind, source: "${FEDTAB_LAB}/tls", target: /opt/lab/tls, read_only: true}
      - {<<: *bind, source: "${FEDTAB_LAB}/roster", target: /opt/lab/roster, read_only: true}
      - {<<: *bind, source: "${FEDTAB_LAB}/state", target: /opt/lab/state}
      - {<<: *bind, source: "${FEDTAB_RUNS}", target: "${FEDTAB_RUNS}"}

  # A SuperNode and its worker. The kit is mounted as a folder, so that it sees a new policy.toml.
  site:
    <<: *confined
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
    networks: [sites]
    depends_on: [coordinator]
    volumes:
      - {<<: *bind, source: "${FEDTAB_KIT}", target: /opt/kit, read_only: true}
      - {<<: *bind, source: "${FEDTAB_KIT}/state", target: /opt/kit/state}
      - <<: *bind
        source: ${FEDTAB_DATA:?give the absolute path of your table}
        target: /opt/data/${FEDTAB_TABLE}
        read_only: true

networks:
  control: {}
  # Leads to the gateway and nowhere else. Sites share it, since none of them listens on it.
  sites: {internal: true}
