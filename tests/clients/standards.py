"""The HTTP door, as the usual readers of OpenAPI, OpenMetrics and Arrow see it."""

import json
from http.client import IncompleteRead
from urllib.error import HTTPError

import pyarrow as pa
from jsonschema import validate
from openapi_spec_validator import validate as validate_description
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from stage import FAILS_LATE, fails, fetch


def replies_match_their_description() -> None:
    description = json.loads(fetch("/openapi.json"))
    validate_description(description)
    components = description["components"]

    def check(reply: bytes, response: dict[str, dict]) -> None:
        validate(json.loads(reply), response["content"]["application/json"]["schema"] | {"components": components})

    for path, body in [
        ("/v1/query", {"sql": "from people"}),
        ("/v1/queries", None),
        ("/v1/queries/{id}", None),
        ("/v1/sources", None),
        ("/v1/rules", None),
        ("/v1/rules/review", {"text": "when closed(nobody) then ", "cursor": 6}),
        ("/v1/login", None),
        ("/v1/login", {}),
    ]:
        operation = description["paths"][path]["get" if body is None else "post"]
        check(fetch(path.format(id=1), body), operation["responses"]["200"])
    with fails("400"):
        try:
            fetch("/v1/query", {"sql": "select ib from people"})
        except HTTPError as error:
            check(error.read(), components["responses"]["Error"])
            raise


def metrics_are_read_by_prometheus() -> None:
    fetch("/v1/query", {"sql": "select count(*) from stalls"})
    with fails("502"):
        fetch("/v1/query", {"sql": "from dead"})
    families = text_string_to_metric_families(fetch("/metrics").decode())
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["tukwila_queries_total", "http", "complete"] == values["tukwila_queries_total", "http", "failed"] == 1
    assert values["tukwila_query_duration_seconds_count",] == 2
    assert values["tukwila_incidents_total", "partial_result"] == 1
    assert values["tukwila_incidents_total", "source_error"] > 0
    assert values["tukwila_source_bytes_total",] > 100_000


def arrow_is_read_by_pyarrow() -> None:
    table = pa.ipc.open_stream(fetch("/v1/query?format=arrow", {"sql": "from people order by id"})).read_all()
    assert table.column(1).to_pylist() == ["Zoë", "<img src=x onerror=alert(1)>", None]
    with fails("ArrowInvalid"):
        try:
            fetch("/v1/query?format=arrow", {"sql": FAILS_LATE})
        except IncompleteRead as broken:
            pa.ipc.open_stream(broken.partial).read_all()
