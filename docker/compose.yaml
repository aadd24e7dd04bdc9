# Apache Kafka and three regions of the example bank, with dashboards on ports 8081 to 8083:
#
#     export STREAMSHARD_HTTP_TOKEN=$(openssl rand -hex 16)
#     docker compose --file docker/compose.yaml up --build

name: streamshard

x-region: &region
  build:
    context: ..
    dockerfile: docker/Dockerfile
  command: [run, "streamshard.examples.bank:app"]
  environment:
    STREAMSHARD_BROKERS: kafka:19092
    STREAMSHARD_HTTP_TOKEN: ${STREAMSHARD_HTTP_TOKEN:?Set it to a secret of your choice}
    STREAMSHARD_LOG_FORMAT: text
  depends_on:
    kafka:
      condition: service_healthy
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 75s

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s

  region-1:
    <<: *region
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["region-1:/var/lib/streamshard"]

  region-2:
    <<: *region
    ports: ["127.0.0.1:8082:8080"]
    volumes: ["region-2:/var/lib/streamshard"]

  region-3:
    <<: *region
    ports: ["127.0.0.1:8083:8080"]
    volumes: ["region-3:/var/lib/streamshard"]

volumes:
  kafka:
  region-1:
  region-2:
  region-3:
