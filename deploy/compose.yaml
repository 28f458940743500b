# The example pipeline, with Kafka, Prometheus and Grafana. For trying it out: nothing is secured,
# so every port is on loopback.
#   docker compose -f deploy/compose.yaml up --build
name: carts

x-ours: &ours
  image: streamlet-sidecar:dev
  # It is built here. A registry's image of the same name would be a stranger's.
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped

x-example: &example ../sidecar/local/templates/demo:/pipeline:ro

x-streamlet-build: &streamlet-build
  context: ../sidecar/local/templates/demo
  dockerfile: ../../../../deploy/example.Dockerfile
  additional_contexts: {sdk: "service:topics"}
  args: {SDK_IMAGE: sdk}

x-sidecar: &sidecar
  <<: *ours
  # Longer than FLOW_SHUTDOWN_TIMEOUT, so that it can drain.
  stop_grace_period: 35s
  healthcheck:
    test: [CMD, test, -f, /tmp/flow/ready]
    interval: 5s
    start_period: 30s

# A socket rather than a shared network, so that either container can restart alone.
x-socket: &socket
  FLOW_PROCESS_ADDRESS: unix:/run/flow/streamlet.sock

x-socket-folder: &socket-folder
  driver_opts: {type: tmpfs, device: tmpfs, o: "uid=65532,gid=65532,size=1m"}

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9094:9094"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://localhost:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_NUM_PARTITIONS: "4"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s

  topics:
    <<: *ours
    build: ..
    pull_policy: build
    restart: "no"
    command: [flow, topics, apply, /pipeline/blueprint.conf, --kafka, "kafka:9092"]
    volumes: [*example]
    depends_on:
      kafka: {condition: service_healthy}

  # Stands in for the shop, with five carts a second.
  shop:
    <<: *ours
    init: true
    command:
      - sh
      - -c
      - |
        id=0
        while sleep 0.2; do
          id=$$((id + 1))
          printf '{"id":%d,"customer":"c-%d","total":%d}\n' $$id $$((id % 40)) $$((id * 37 % 120))
        done | flow send shop.cart-events --create --key-field customer --kafka kafka:9092
    depends_on:
      topics: {condition: service_completed_successfully}

  router:
    <<: *ours
    image: cart-router:dev
    build: {<<: *streamlet-build, target: cart-router}
    pull_policy: build
    environment: *socket
    volumes: ["router-socket:/run/flow"]

  router-sidecar:
    <<: *sidecar
    ports: ["127.0.0.1:2050:2050"]
    environment:
      <<: *socket
      FLOW_DESCRIPTOR: /pipeline/descriptors/cart-router.json
      FLOW_PIPELINE: carts
      FLOW_STREAMLET: router
      FLOW_BOOTSTRAP_SERVERS: kafka:9092
      FLOW_INLET_IN_TOPIC: shop.cart-events
      FLOW_OUTLET_VALID_TOPIC: carts.valid
      FLOW_OUTLET_REVIEW_TOPIC: carts.review
    volumes: ["router-socket:/run/flow", *example]
    # This also stops the sidecar first, so that the streamlet is there while it drains.
    depends_on:
      router: {condition: service_started}
      topics: {condition: service_completed_successfully}

  invoicer:
    <<: *ours
    image: invoicer:dev
    build: {<<: *streamlet-build, target: invoicer}
    pull_policy: build
    environment: *socket
    volumes: ["invoicer-socket:/run/flow"]

  invoicer-sidecar:
    <<: *sidecar
    ports: ["127.0.0.1:2051:2050"]
    environment:
      <<: *socket
      FLOW_DESCRIPTOR: /pipeline/descriptors/invoicer.json
      FLOW_PIPELINE: carts
      FLOW_STREAMLET: invoicer
      FLOW_BOOTSTRAP_SERVERS: kafka:9092
      FLOW_INLET_IN_TOPIC: carts.valid
      FLOW_OUTLET_OUT_TOPIC: carts.invoices
    volumes: ["invoicer-socket:/run/flow", *example]
    depends_on:
      invoicer: {condition: service_started}
      topics: {condition: service_completed_successfully}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/flow.yaml:ro
      - ./grafana/dashboard.json:/etc/dashboards/dashboard.json:ro

volumes:
  router-socket: *socket-folder
  invoicer-socket: *socket-folder
