"""The Django suite's application."""

from django.db import models


class Item(models.Model):
    name = models.CharField(max_length=20, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, default=0, db_comment="In euros")
    details = models.JSONField(default=dict)
    token = models.UUIDField(null=True)
    keeps = models.DurationField(null=True)
    photo = models.BinaryField(null=True)

    class Meta:
        db_table_comment = "For sale"


class Sale(models.Model):
    item = models.ForeignKey(Item, models.CASCADE, db_constraint=False)
    at = models.DateTimeField()
    units = models.IntegerField()

    class Meta:
        unique_together = [("item", "at")]
