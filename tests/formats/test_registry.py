"""A registry that is down, secured or wrong."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import eventually, record
from registry import Registry

COUNT = record("Count", n="int")
STATUS = "SELECT status FROM weir.sources"
ERRORS = "SELECT error FROM weir.errors ORDER BY position"


def count(weir, topic):
    topic.produce(topic.avro(COUNT, {"n": 1}))
    weir.run(
        f"CREATE STREAM s WITH (kafka_topic = '{topic}', value_format = 'avro')",
        "CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s",
    )


def await_stall(weir, reason):
    eventually(lambda: any(it.startswith("stalled: ") and reason in it for it in weir.rows(STATUS)))
    assert weir.rows(ERRORS) == []


@pytest.mark.parametrize(
    ("outage", "reason"),
    [
        ((), "cannot be reached"),
        ((500, '{"error_code": 50001, "message": "Error in the backend"}'), "HTTP 500"),
        ((403, ""), "denied access"),
        ((404, "<html>No such route</html>"), "HTTP 404"),
        ((200, "<html>Sign in</html>"), "not a schema registry's"),
    ],
)
def test_an_outage_stalls_the_source_and_loses_nothing(weir, registry, topic, outage, reason):
    count(weir, topic)
    value = topic.avro(record("Count", n="long"), {"n": 2})
    registry.outage = outage
    topic.produce(value)
    await_stall(weir, reason)
    assert weir.rows("SELECT * FROM total") == ["1"]
    registry.outage = None
    eventually(lambda: weir.rows("SELECT * FROM total") == ["3"])
    assert weir.rows(ERRORS) == []


def test_a_server_without_the_flag_stalls(weir, registry, topic):
    count(weir, topic)
    weir.start()
    topic.produce(topic.avro(COUNT, {"n": 2}))
    await_stall(weir, "--schema-registry")
    with pytest.raises(psycopg.Error, match="--schema-registry"):
        weir.run("SELECT * FROM s")
    weir.start("--schema-registry", registry.url)
    assert weir.flushed("SELECT * FROM total") == ["3"]


def test_a_missing_schema_is_a_bad_record_until_it_is_registered(weir, registry, topic):
    count(weir, topic)
    topic.produce(b"\0\0\0\0\x02\x04")
    assert weir.flushed(ERRORS) == ["the record's value: schema 2 is not in the registry"]
    assert registry.add("later", record("Count", n="long")) == 2
    eventually(lambda: weir.rows("SELECT sum(n) FROM s") == ["3"])


def test_references_that_go_round_make_a_bad_record(weir, registry, topic):
    count(weir, topic)
    registry.add("A", record("A", b="B"), references=["B"])
    number = registry.add("B", record("B", a="A"), references=["A"])
    topic.produce(number.to_bytes(5))
    assert ["cycle" in error for error in weir.flushed(ERRORS)] == [True]


def self_signed(folder, name):
    """The files of a certificate for loopback, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    day, loopback = timedelta(days=1), x509.IPAddress(ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
    pem, paths = serialization.Encoding.PEM, (folder / f"{name}.pem", folder / f"{name}.key")
    paths[0].write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    plain = serialization.NoEncryption()
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return paths


@pytest.fixture
def secured(tmp_path):
    """A registry that wants a login and a client certificate, and the flags for the latter."""
    server, client = self_signed(tmp_path, "registry"), self_signed(tmp_path, "weir")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*server)
    tls.load_verify_locations(client[0])
    tls.verify_mode = ssl.CERT_REQUIRED
    registry = Registry(tls, login="me:open/sesame")
    trust = ["--schema-registry-ca", server[0]]
    yield registry, trust, ["--schema-registry-cert", client[0], "--schema-registry-key", client[1]]
    registry.close()


def test_tls_and_basic_authentication(unstarted, secured, topic):
    weir, (registry, trust, identity) = unstarted, secured
    registry.add(f"{topic}-value", COUNT)
    create = (
        f"CREATE STREAM s WITH (kafka_topic = '{topic}', value_format = 'avro', partitions = 1)"
    )
    right = registry.url.replace("//", "//me:open%2Fsesame@")
    wrong = [registry.url, "--schema-registry-auth", "me:shut-sesame"]
    for flags, reason in [
        ([right, *identity], "certificate verify failed"),
        ([*wrong, *trust, *identity], "refused the user and password"),
    ]:
        weir.start("--schema-registry", *flags)
        with pytest.raises(psycopg.errors.ConnectionFailure, match=reason) as refusal:
            weir.run(create)
        assert "sesame" not in str(refusal.value)
    weir.start("--schema-registry", right, *trust, *identity)
    weir.run(create, "INSERT INTO s VALUES (7)")
    assert weir.rows("SELECT * FROM s") == ["7"]
    assert "sesame" not in weir.log()
