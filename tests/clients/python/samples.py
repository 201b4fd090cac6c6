"""A value of every type, and a query that runs until it is stopped."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

# The type's name in pg_type, a value, and how the server prints it in UTC.
VALUES = [
    ("bool", True, "t"),
    ("int2", -32768, "-32768"),
    ("int4", 2**31 - 1, "2147483647"),
    ("int8", -(2**63), "-9223372036854775808"),
    ("float4", 1.5, "1.5"),
    ("float8", 1e-300, "1e-300"),
    ("numeric", Decimal("-12345678901234567890.00100"), "-12345678901234567890.00100"),
    ("text", 'a "naïve",\t{猫}\\', 'a "naïve",\t{猫}\\'),
    ("varchar", "NULL", "NULL"),
    ("bytea", b"\x00\xff\\", "\\x00ff5c"),
    ("date", date(1999, 12, 31), "1999-12-31"),
    ("time", time(23, 59, 59, 999999), "23:59:59.999999"),
    ("timestamp", datetime(1969, 7, 20, 20, 17, 40, 5), "1969-07-20 20:17:40.000005"),
    ("timestamptz", datetime(2024, 2, 29, 12, tzinfo=UTC), "2024-02-29 12:00:00+00"),
    ("interval", timedelta(days=3, seconds=4.5), "3 days 00:00:04.5"),
    ("uuid", UUID(int=0xABC), "00000000-0000-0000-0000-000000000abc"),
    ("json", {"b": [1, None], "a": "x"}, '{"b": [1, null], "a": "x"}'),
    ("jsonb", {"b": [1, None], "a": "x"}, '{"a": "x", "b": [1, null]}'),
    ("oid", 4_000_000_000, "4000000000"),
    ("name", "pg_class", "pg_class"),
]
NAMES = [name for name, _, _ in VALUES]

ENDLESS = "SELECT count(*) FROM (SELECT generate_series(1, 100000000000)) AS numbers"
