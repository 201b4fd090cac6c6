"""A server to test, and topics that Confluent's serializers write and read."""

import json
import os
import socket
import subprocess
import time
import uuid

import psycopg
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory

KAFKA = {"bootstrap.servers": os.environ["KAFKA_BROKERS"], "log_level": 2}
BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}
LATEST = {**BY_TOPIC, "auto.register.schemas": False, "use.latest.version": True}


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def record(name, **fields):
    """An Avro record. A field that may be null defaults to it."""
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    for field in listed:
        if isinstance(field["type"], list) and field["type"][0] == "null":
            field["default"] = None
    return {"type": "record", "name": name, "fields": listed}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Weir:
    def __init__(self, folder):
        self.folder, self.cluster = folder, uuid.uuid4().hex
        self.process, self.notices = None, []

    def start(self, *flags):
        """Kills it first if it is running."""
        self.stop()
        address = free_address()
        command = [os.environ["WEIR_BIN"], "serve", "--listen", address, "--http", free_address()]
        command += ["--brokers", KAFKA["bootstrap.servers"], "--cluster", self.cluster]
        command += ["--data-dir", self.folder / "data", "--workers", "2", *flags]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.connection = eventually(lambda: self.connect(address))
        self.connection.add_notice_handler(lambda it: self.notices.append(it.message_primary))

    def connect(self, address):
        assert self.process.poll() is None, self.log()
        try:
            return psycopg.connect(f"postgresql://weir@{address}/weir", autocommit=True)
        except psycopg.OperationalError:
            return None

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def log(self):
        return (self.folder / "log").read_text()

    def run(self, *statements):
        for sql in statements:
            self.connection.execute(sql)

    def rows(self, sql):
        """Each row's values in text, joined by spaces."""
        result = self.connection.execute(sql).pgresult
        columns = range(result.nfields)
        rows = [[result.get_value(row, at) for at in columns] for row in range(result.ntuples)]
        return [" ".join("NULL" if it is None else it.decode() for it in row) for row in rows]

    def flushed(self, sql):
        self.run("FLUSH")
        return self.rows(sql)


class Topic:
    """It is made when it is first produced to. Its text is its name."""

    def __init__(self, registry):
        self.name, self.registry, self.producer = f"formats-{uuid.uuid4().hex}", registry, None
        self.client = SchemaRegistryClient({"url": registry.url})

    def __str__(self):
        return self.name

    def exists(self):
        admin = AdminClient(KAFKA)
        return self.name in admin.list_topics(timeout=60).topics

    def produce(self, value, key=None):
        if not self.producer:
            admin = AdminClient(KAFKA)
            admin.create_topics([NewTopic(self.name, 1)])[self.name].result()
            self.producer = Producer({**KAFKA, "enable.idempotence": True})
        self.producer.produce(self.name, value, key)
        assert self.producer.flush(60) == 0

    def consume(self, count):
        """The first records' keys and values."""
        consumer = Consumer({**KAFKA, "group.id": "tests", "enable.auto.commit": False})
        consumer.assign([TopicPartition(self.name, 0, OFFSET_BEGINNING)])
        messages = consumer.consume(count, 60)
        consumer.close()
        return [(message.key(), message.value()) for message in messages]

    def avro(self, schema, value, side="value"):
        """Registers the schema, as a producer does."""
        serializer = AvroSerializer(self.client, json.dumps(schema), conf=BY_TOPIC)
        return serializer(value, SerializationContext(self.name, side))

    def json(self, schema, value, side="value"):
        serializer = JSONSerializer(json.dumps(schema), self.client, conf=BY_TOPIC)
        return serializer(value, SerializationContext(self.name, side))

    def latest_avro(self, value):
        serializer = AvroSerializer(self.client, conf=LATEST)
        return serializer(value, SerializationContext(self.name, "value"))

    def latest_protobuf(self, name, value):
        kind = self.message(self.registry.version(f"{self}-value"), name)
        serializer = ProtobufSerializer(kind, self.client, LATEST)
        message = json_format.ParseDict(value, kind())
        return serializer(message, SerializationContext(self.name, "value"))

    def message(self, schema, name=None):
        """The class of a Protobuf schema's named or first message."""
        pool, files = descriptor_pool.DescriptorPool(), self.registry.descriptors(schema)
        for file in files:
            pool.Add(file)
        name = name or f"{files[-1].package}.{files[-1].message_type[0].name}".lstrip(".")
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))

    def read(self, data, side="value"):
        """Deserializes a key or value by the schema that it names."""
        if data is None:
            return None
        schema = self.registry.schemas[int.from_bytes(data[1:5]) - 1]
        context = SerializationContext(self.name, side)
        match schema.get("schemaType"):
            case "PROTOBUF":
                message = ProtobufDeserializer(self.message(schema), BY_TOPIC)(data, context)
                return {field.name: value for field, value in message.ListFields()}
            case "JSON":
                reader = JSONDeserializer(None, schema_registry_client=self.client, conf=BY_TOPIC)
                return reader(data, context)
        return AvroDeserializer(self.client, conf=BY_TOPIC)(data, context)

    def records(self, count):
        return [(self.read(key, "key"), self.read(value)) for key, value in self.consume(count)]
