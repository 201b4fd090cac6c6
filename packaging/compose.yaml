# Weir on one Kafka broker, for trying out:
#   WEIR_PASSWORD=secret docker compose -f packaging/compose.yaml up
name: weir

services:
  weir:
    build:
      context: ..
      dockerfile: packaging/Dockerfile
    environment:
      WEIR_BROKERS: kafka:19092
      WEIR_PASSWORD: ${WEIR_PASSWORD:?set it to a password for role weir}
      WEIR_MEMORY: 1GiB
    ports:
      - 127.0.0.1:5477:5477
      - 127.0.0.1:5478:5478
    volumes:
      - weir:/var/lib/weir
    # Weir waits for the broker by itself.
    depends_on:
      - kafka

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data

volumes:
  weir:
  kafka:
