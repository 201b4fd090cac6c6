"""Apache Superset browses Weir, queries it, and draws a chart that follows a stream."""

import json
import os
import random
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
import pytest
from playwright.sync_api import Page, Response

OPENING = datetime(2025, 3, 10, 9, tzinfo=UTC)
CUSTOMERS = {"north": "ada", "south": "bo", "west": "chen"}
COLOURS = {"north": "#1fa8c9", "south": "#454e7c", "west": "#ff7f44"}
REVENUE = {"expressionType": "SQL", "sqlExpression": "sum(total)", "label": "revenue"}

# How many pixels of a canvas have each of some colours.
COUNT_PIXELS = """(canvas, colours) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const wanted = colours.map((colour) => parseInt(colour.slice(1), 16));
    const counts = colours.map(() => 0);
    for (let i = 0; i < data.length; i += 4) {
        const found = wanted.indexOf((data[i] << 16) | (data[i + 1] << 8) | data[i + 2]);
        if (found >= 0 && data[i + 3] > 127) counts[found]++;
    }
    return counts;
}"""

# Revenue by minute and region.
Totals = Counter[tuple[datetime, str]]


class Superset:
    """Superset's REST API, in the browser's session."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.headers: dict[str, str] = {}
        self.headers["X-CSRFToken"] = self.call("GET", "security/csrf_token/")["result"]

    def call(self, method: str, path: str, **body: object) -> Any:
        response = self.page.request.fetch(
            f"/api/v1/{path}", method=method, headers=self.headers, data=body or None
        )
        assert response.ok, f"{method} {path}: {response.text()}"
        return response.json()


class Shop:
    """Sends orders to Weir, and keeps its own sums of them."""

    def __init__(self, weir: psycopg.Connection) -> None:
        self.weir = weir
        self.random = random.Random(1)
        self.totals = Totals()

    def sell(self, minutes: range, regions: list[str]) -> None:
        values: list[object] = []
        for minute in (OPENING + timedelta(minutes=n) for n in minutes):
            for region in regions * 6:
                amount, second = self.random.randrange(5, 100), self.random.randrange(60)
                values += CUSTOMERS[region], amount, minute + timedelta(seconds=second)
                self.totals[minute, region] += amount
        rows = ", ".join(["(%s, %s, %s)"] * (len(values) // 3))
        self.weir.execute(f"INSERT INTO orders VALUES {rows}", values)

    def by_region(self) -> Counter[str]:
        sums = Counter[str]()
        for (_, region), total in self.totals.items():
            sums[region] += total
        return sums


@pytest.fixture(scope="module")
def shop(weir: psycopg.Connection) -> Shop:
    shop = Shop(weir)
    shop.sell(range(15), ["north", "south"])
    return shop


@pytest.fixture(scope="module")
def superset(page: Page) -> Superset:
    return Superset(page)


@pytest.fixture(scope="module")
def database(superset: Superset, shop: Shop) -> int:
    uri = f"postgresql://dashboard:change-me@127.0.0.1:{shop.weir.info.port}/weir"
    settings = {"database_name": "Weir", "sqlalchemy_uri": uri}
    superset.call("POST", "database/test_connection/", **settings)
    return int(superset.call("POST", "database/", **settings)["id"])


@pytest.fixture(scope="module")
def dataset(superset: Superset, database: int) -> int:
    made = superset.call(
        "POST", "dataset/", database=database, schema="public", table_name="revenue"
    )
    return int(made["id"])


def test_lists_each_relation_once(superset: Superset, database: int) -> None:
    assert "public" in superset.call("GET", f"database/{database}/schemas/")["result"]
    listed = superset.call("GET", f"database/{database}/tables/?q=(schema_name:public)")["result"]
    assert sorted((each["value"], each["type"]) for each in listed) == [
        ("customers", "table"),
        ("large_orders", "view"),
        ("orders", "table"),
        ("revenue", "view"),
    ]


def test_finds_a_views_columns(superset: Superset, dataset: int) -> None:
    columns = superset.call("GET", f"dataset/{dataset}")["result"]["columns"]
    assert {each["column_name"]: (each["type"], each["is_dttm"]) for each in columns} == {
        "minute": ("TIMESTAMP WITH TIME ZONE", True),
        "region": ("TEXT", False),
        "orders": ("BIGINT", False),
        "total": ("NUMERIC", False),
    }


def test_sql_lab_describes_and_queries(superset: Superset, database: int, shop: Shop) -> None:
    path = f"database/{database}/table_metadata/?schema=public&name=customers"
    table = superset.call("GET", path)
    assert [column["name"] for column in table["columns"]] == ["name", "region"]
    assert [index["column_names"] for index in table["indexes"]] == [["region"]]
    sql = "SELECT region, sum(total)::int AS total FROM revenue GROUP BY region"
    answer = superset.call(
        "POST", "sqllab/execute/", database_id=database, schema="public", sql=sql
    )
    assert {row["region"]: row["total"] for row in answer["data"]} == shop.by_region()


def test_reads_only_what_is_granted(superset: Superset, database: int) -> None:
    sql = "SELECT * FROM orders"
    with pytest.raises(AssertionError, match="permission denied for .* orders"):
        superset.call("POST", "sqllab/execute/", database_id=database, schema="public", sql=sql)


def test_every_time_grain_adds_up(superset: Superset, dataset: int, shop: Shop) -> None:
    grains = superset.call("GET", f"dataset/{dataset}")["result"]["time_grain_sqla"]
    assert len(grains) > 10
    axis = {"columnType": "BASE_AXIS", "sqlExpression": "minute", "label": "minute"}
    early = {"col": "minute", "op": "TEMPORAL_RANGE", "val": "2025-03-10 : 2025-03-10T09:10:00"}
    queries = [
        {"columns": [axis | {"timeGrain": grain}], "metrics": [REVENUE], "filters": [early]}
        for grain, _ in grains
    ]
    source = {"id": dataset, "type": "table"}
    answers = superset.call("POST", "chart/data", datasource=source, queries=queries)["result"]
    expected = sum(total for (minute, _), total in shop.totals.items() if minute.minute < 10)
    sums = [sum(row["revenue"] for row in answer["data"]) for answer in answers]
    assert sums == [expected] * len(grains)


def make_dashboard(superset: Superset, dataset: int) -> int:
    """A dashboard that refreshes itself, with one chart: revenue by minute, in stacked bars."""
    dashboard = int(superset.call("POST", "dashboard/", dashboard_title="Live orders")["id"])
    form = {
        "viz_type": "echarts_timeseries_bar",
        "datasource": f"{dataset}__table",
        "x_axis": "minute",
        "time_grain_sqla": "PT1M",
        "x_axis_time_format": "%H:%M",
        "metrics": [REVENUE],
        "groupby": ["region"],
        "stack": "Stack",
    }
    chart = superset.call(
        "POST",
        "chart/",
        slice_name="Revenue by minute and region",
        viz_type=form["viz_type"],
        datasource_id=dataset,
        datasource_type="table",
        params=json.dumps(form),
        dashboards=[dashboard],
    )["id"]
    size = {"chartId": chart, "width": 12, "height": 60}
    parts: list[dict[str, object]] = [
        {"id": "ROOT_ID", "type": "ROOT", "children": ["GRID_ID"]},
        {"id": "GRID_ID", "type": "GRID", "children": ["ROW-1"]},
        {"id": "ROW-1", "type": "ROW", "children": ["CHART-1"], "meta": {}},
        {"id": "CHART-1", "type": "CHART", "children": [], "meta": size},
    ]
    superset.call(
        "PUT",
        f"dashboard/{dashboard}",
        published=True,
        position_json=json.dumps({part["id"]: part for part in parts}),
        json_metadata=json.dumps({"refresh_frequency": 5, "label_colors": COLOURS}),
    )
    return dashboard


def totals_in(response: Response) -> Totals:
    assert response.ok, response.text()
    totals = Totals()
    for row in response.json()["result"][0]["data"]:
        minute = datetime.fromtimestamp(row.pop("minute") / 1000, UTC)
        totals.update({(minute, region): total for region, total in row.items() if total})
    return totals


def shares(amounts: list[int]) -> list[float]:
    return [amount / (sum(amounts) or 1) for amount in amounts]


def eventually(page: Page, read: Callable[[], object], expected: object) -> None:
    deadline = time.monotonic() + 90
    while (found := read()) != expected and time.monotonic() < deadline:
        page.wait_for_timeout(250)
    assert found == expected


def test_a_chart_follows_the_stream(
    page: Page, superset: Superset, dataset: int, shop: Shop
) -> None:
    responses: list[Response] = []

    def keep(response: Response) -> None:
        if "/api/v1/chart/data" in response.url:
            responses.append(response)

    def drawn() -> list[float]:
        canvas = page.locator(".chart-container canvas").first
        return shares(canvas.evaluate(COUNT_PIXELS, list(COLOURS.values())))

    def catch_up() -> None:
        eventually(page, lambda: responses and totals_in(responses[-1]), shop.totals)
        # The bars are of one width, so a region's share of the paint is its share of the revenue.
        sold = shares([shop.by_region()[region] for region in COLOURS])
        eventually(page, drawn, pytest.approx(sold, abs=0.01))

    page.goto(f"/superset/dashboard/{make_dashboard(superset, dataset)}/")
    page.on("response", keep)
    try:
        catch_up()
        # Nothing touches the page from here on. New minutes, a new region, and then late orders.
        shop.sell(range(15, 30), ["north", "south", "west"])
        catch_up()
        shop.sell(range(5, 10), ["north"])
        catch_up()
    finally:
        page.screenshot(path=os.environ["SCREENSHOT"])
