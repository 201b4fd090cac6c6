"""Django's migrations, inspectdb and querysets."""

import io
import os
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import django
import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, models, transaction
from django.db.models import Count, Exists, F, OuterRef, Q, Subquery, Sum, Window
from django.db.models.functions import Rank, TruncDate

settings.configure(
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
    },
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    INSTALLED_APPS=["shop"],
    MIGRATION_MODULES={"shop": "shop_migrations"},
    TIME_ZONE="Asia/Tokyo",
)
django.setup()
Item, Sale = apps.get_model("shop.Item"), apps.get_model("shop.Sale")


def manage(*arguments):
    output = io.StringIO()
    call_command(*arguments, stdout=output, no_color=True)
    return output.getvalue()


@pytest.fixture(scope="module", autouse=True)
def migrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("django")
    (folder / "shop_migrations").mkdir()
    (folder / "shop_migrations/__init__.py").touch()
    sys.path.append(str(folder))
    manage("makemigrations", "shop")
    manage("migrate")


@pytest.fixture
def items():
    manage("flush", "--no-input")
    pin, nail, _ = Item.objects.bulk_create(
        [
            Item(name="pin", price=1, details={"size": {"mm": 20}}),
            Item(name="nail", price=2, details={"size": {"mm": 50}, "steel": True}),
            Item(name="100%", price=3),
        ]
    )
    Sale.objects.bulk_create(
        Sale(item=item, at=datetime(2024, 1, 1, hour, tzinfo=UTC), units=units)
        for item, hour, units in [(pin, 1, 5), (pin, 20, 1), (nail, 21, 7)]
    )
    return Item.objects.order_by("id")


def names(queryset):
    return [item.name for item in queryset]


def test_migration_is_recorded():
    assert "[X] 0001_initial" in manage("showmigrations")
    assert "No migrations to apply" in manage("migrate")


def test_inspectdb():
    with connection.cursor() as cursor:
        cursor.execute("CREATE MATERIALIZED VIEW answer AS SELECT 42::bigint AS n")
    lines = {line.strip() for line in manage("inspectdb", "--include-views").splitlines()}
    assert lines >= {
        "class ShopItem(models.Model):",
        "id = models.BigAutoField(primary_key=True)",
        "name = models.CharField(unique=True, max_length=20)",
        "price = models.DecimalField(max_digits=8, decimal_places=2, db_comment='In euros')",
        "details = models.JSONField()",
        "token = models.UUIDField(blank=True, null=True)",
        "db_table_comment = 'For sale'",
        "unique_together = (('item_id', 'at'),)",
        "class Answer(models.Model):",
    }
    assert not [line for line in lines if "Unable to inspect" in line]


def test_round_trip(items):
    fields = {
        "name": "it's 猫",
        "price": Decimal("9.99"),
        "details": {"a": [1, None]},
        "token": UUID(int=7),
        "keeps": timedelta(days=2, microseconds=3),
        "photo": b"\x00\xff",
    }
    assert Item.objects.create(**fields).id == 4
    assert items.values(*fields).get(id=4) == fields


def test_lookups(items):
    assert names(items.filter(name__icontains="AI")) == ["nail"]
    assert names(items.filter(name__endswith="%")) == ["100%"]
    assert names(items.filter(name__regex="^p", price__range=(1, 2))) == ["pin"]
    assert names(items.filter(details__size__mm=50)) == ["nail"]
    assert names(items.filter(details__has_key="steel")) == ["nail"]
    assert names(items.filter(details__contains={"size": {"mm": 20}})) == ["pin"]
    assert names(items.filter(details={})) == ["100%"]
    assert names(items.filter(~Exists(Sale.objects.filter(item=OuterRef("id"))))) == ["100%"]


def test_aggregates(items):
    latest = Sale.objects.filter(item=OuterRef("id")).order_by("-at").values("units")[:1]
    rows = items.annotate(
        large=Count("sale", filter=Q(sale__units__gt=2)),
        latest=Subquery(latest),
        rank=Window(Rank(), order_by="-price"),
    )
    assert list(rows.values_list("large", "latest", "rank")) == [(1, 1, 3), (1, 7, 2), (0, None, 1)]
    days = Sale.objects.values_list(TruncDate("at")).annotate(Sum("units"))
    assert sorted(days) == [(date(2024, 1, 1), 5), (date(2024, 1, 2), 8)]
    assert Sale.objects.filter(at__hour=10).select_related("item").get().item.name == "pin"


def test_writes(items):
    assert items.filter(sale__units__gt=2).update(price=F("price") * 10) == 2
    Item.objects.bulk_create(
        [Item(name="pin", price=4), Item(name="tack", price=5)],
        update_conflicts=True,
        unique_fields=["name"],
        update_fields=["price"],
    )
    assert Item.objects.bulk_update([Item(id=3, price=6)], ["price"]) == 1
    assert list(items.values_list("price", flat=True)) == [4, 20, 6, 5]
    assert items.get_or_create(name="nail")[1] is False
    assert items.filter(name="pin").delete() == (3, {"shop.Item": 1, "shop.Sale": 2})


def test_nested_atomic(items):
    with transaction.atomic():
        Item.objects.create(name="tack")
        with pytest.raises(IntegrityError), transaction.atomic():
            Item.objects.create(name="pin")
        items.filter(name="100%").delete()
    assert names(items) == ["pin", "nail", "tack"]


def test_iterator_holds_a_cursor_across_writes(items):
    seen = []
    for item in items.iterator(chunk_size=1):
        seen.append(item.name)
        Item.objects.create(name=f"new {item.name}")
    assert seen == ["pin", "nail", "100%"]


def test_add_field(items):
    field = models.IntegerField(db_default=7)
    field.set_attributes_from_name("shelf")
    field.model = Item
    with connection.schema_editor() as editor:
        editor.add_field(Item, field)
    assert [item.shelf for item in Item.objects.raw("SELECT * FROM shop_item")] == [7, 7, 7]
