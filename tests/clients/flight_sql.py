"""The Flight SQL door with ADBC, and with plain Flight for what ADBC does not show."""

import json
import os
import threading
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from adbc_driver_flightsql import DatabaseOptions, dbapi
from pyarrow import flight
from stage import ENDLESS, FAILS_LATE, FLIGHT, PASSWORD, fails, wait_for


def connect(user: str = "tukwila", password: str = PASSWORD) -> dbapi.Connection:
    return dbapi.connect(FLIGHT, db_kwargs={"username": user, "password": password}, autocommit=True)


def plain(user: str = "tukwila", password: str = PASSWORD) -> tuple[flight.FlightClient, flight.FlightCallOptions]:
    client = flight.connect(FLIGHT)
    return client, flight.FlightCallOptions(headers=[client.authenticate_basic_token(user, password)])


def field(number: int, value: bytes) -> bytes:
    """A field of a protocol buffer, of under 16 KiB."""
    length = [len(value)] if len(value) < 128 else [len(value) & 127 | 128, len(value) >> 7]
    return bytes([number << 3 | 2, *length]) + value


def command(name: str, message: bytes) -> flight.FlightDescriptor:
    url = f"type.googleapis.com/arrow.flight.protocol.sql.{name}"
    return flight.FlightDescriptor.for_command(field(1, url.encode()) + field(2, message))


def statement(sql: str) -> flight.FlightDescriptor:
    return command("CommandStatementQuery", field(1, sql.encode()))


def queries_keep_their_types_and_their_announced_schema() -> None:
    with connect() as connection, connection.cursor() as cursor:
        cursor.execute("select 1.50, date '2025-03-01', [1, null], {'a': note}, null from staff where id = 1")
        row = (Decimal("1.50"), date(2025, 3, 1), [1, None], {"a": "a note that is open to all"}, None)
        assert cursor.fetchall() == [row]
        cursor.execute("select n, 'row ' || n from generate_series(1, 300000) t(n)")
        assert cursor.fetch_arrow_table().column(0).to_pylist() == list(range(1, 300_001))
        cursor.execute("select id from people where id > 9")
        assert cursor.fetch_arrow_table() == pa.table({"id": pa.array([], pa.int64())})
        assert cursor.adbc_execute_schema("from staff") == pa.schema({"id": pa.int64(), "note": pa.string()})

    client, options = plain()
    for sql, rows in ("select max(id) from salaries", 1), ("from salaries", 9), ("show timezone", 1):
        info = client.get_flight_info(statement(sql), options)
        table = client.do_get(info.endpoints[0].ticket, options).read_all()
        assert table.num_rows == rows and table.schema.equals(info.schema, check_metadata=True), sql
        assert client.get_schema(statement(sql), options).schema == info.schema, sql


def prepared_statements_take_new_parameters() -> None:
    with connect() as connection, connection.cursor() as cursor:
        for sql in "select count(*) from salaries where id > ?", "select count(*) from salaries where id > $1":
            assert cursor.adbc_prepare(sql) == pa.schema({"$1": pa.int64()})
            for least, count in (0, 9), (7, 2), (None, 0), (0, 9):
                cursor.execute(sql, [least])
                assert cursor.fetchall() == [(count,)]
        cursor.execute("select $2 || '?', $1 + 1", [Decimal("0.25"), "'; drop"])
        assert cursor.fetchall() == [("'; drop?", Decimal("1.25"))]
        cursor.execute("select $a - $b", pa.record_batch({"b": [1], "a": [5]}))
        assert cursor.fetchall() == [(4,)]
        with fails("takes 1 parameters, not 2"):
            cursor.execute("select $1", [1, 2])
        with fails("one row of parameters"):
            cursor.execute("select $1 + 1", pa.record_batch({"n": [1, 2]}))
        with fails("$1 has no value"):
            cursor.execute("select $1 + 2")


def metadata_lists_what_the_user_may_read() -> None:
    with connect("ana", "añejo") as connection:
        assert connection.adbc_get_info()["vendor_name"] == "tukwila"
        assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
        [catalog] = connection.adbc_get_objects().read_all().to_pylist()
        [schema] = catalog["catalog_db_schemas"]
        assert (catalog["catalog_name"], schema["db_schema_name"]) == ("tukwila", "public")
        assert [
            (table["table_name"], table["table_type"], [column["column_name"] for column in table["table_columns"]])
            for table in schema["db_schema_tables"]
        ] == [("people", "TABLE", ["id", "<b>name</b>"]), ("staff", "VIEW", ["id", "note"])]
        assert connection.adbc_get_table_schema("staff").names == ["id", "note"]
        with connection.cursor() as cursor, fails("no table"):
            cursor.execute("from salaries")

    client, options = plain()
    for name, shape in ("PrimaryKeys", (0, 6)), ("ImportedKeys", (0, 13)), ("XdbcTypeInfo", (15, 19)):
        info = client.get_flight_info(command(f"CommandGet{name}", b""), options)
        assert client.do_get(info.endpoints[0].ticket, options).read_all().shape == shape


def credentials_and_tickets_are_checked() -> None:
    with fails("UNAUTHENTICATED"), connect(password="wrong") as connection:
        connection.cursor().execute("select 1")
    with fails("Unauthenticated"):
        flight.connect(FLIGHT).get_flight_info(statement("select 1"))
    bearer = {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {PASSWORD}"}
    with dbapi.connect(FLIGHT, db_kwargs=bearer, autocommit=True) as connection, connection.cursor() as cursor:
        assert cursor.execute("select 1").fetchall() == [(1,)]
        with fails("SET needs a session"):
            cursor.execute("set timezone = 'Asia/Tokyo'")

    (client, options), (other, others_options) = plain(), plain("ana", "añejo")
    ticket = client.get_flight_info(statement("from salaries"), options).endpoints[0].ticket
    with fails("no such ticket"):
        other.do_get(ticket, others_options).read_all()
    assert client.do_get(ticket, options).read_all().num_rows == 9
    with fails("no such ticket"):
        client.do_get(ticket, options).read_all()
    list(client.do_action("CloseSession", options))
    with fails("Unauthenticated"):
        client.get_flight_info(statement("select 1"), options)


def errors_are_told_early_and_late() -> None:
    with connect() as connection, connection.cursor() as cursor:
        with fails("did you mean `id`?"):
            cursor.execute("select ib from people")
        with fails("takes no ANALYZE, ATTACH, COPY"):
            cursor.execute("copy people to 'out.csv'")
        with fails("too large"):
            cursor.execute(f"select '{'a' * 5_000_000}'")
        reader = cursor.execute(FAILS_LATE).fetch_record_batch()
        assert reader.read_next_batch().num_rows > 0
        with fails("by zero"):
            reader.read_all()
    client, options = plain()
    with fails("no message of Flight SQL"):
        client.get_flight_info(flight.FlightDescriptor.for_command("select 1"), options)


def a_partial_result_is_refused_by_default() -> None:
    with connect() as connection, connection.cursor() as cursor, fails("gave up stalls"):
        cursor.execute("from stalls").fetch_arrow_table()


def a_partial_result_is_labelled_if_allowed() -> None:
    client, options = plain()
    client.get_flight_info(statement("set partial = 'allow'"), options)
    chunks = list(client.do_get(client.get_flight_info(statement("from stalls"), options).endpoints[0].ticket, options))
    assert 0 < sum(chunk.data.num_rows for chunk in chunks) < 100_000
    assert json.loads(bytes(chunks[-1].app_metadata))["labels"] == [
        "partial, rows missing: the rule late gave up stalls"
    ]


def leaving_or_cancelling_ends_a_query() -> None:
    with connect() as connection, connection.cursor() as slow, connection.cursor() as quick:
        reader = slow.execute(ENDLESS).fetch_record_batch()
        reader.read_next_batch()
        assert quick.execute("select count(*) from people").fetchall() == [(3,)]
        assert wait_for(ENDLESS, "running")["rows"] < 20_000_000
        reader.close()
        wait_for(ENDLESS, "cancelled")

        def cancel() -> None:
            wait_for("from silent", "running")
            quick.adbc_cancel()

        threading.Thread(target=cancel).start()
        with fails("CANCELLED"):
            quick.execute("from silent")
        wait_for("from silent", "cancelled")

    client, options = plain()
    info = client.get_flight_info(statement(ENDLESS), options)
    reader = client.do_get(info.endpoints[0].ticket, options)
    list(client.do_action(("CancelFlightInfo", field(1, info.serialize())), options))
    with fails("was cancelled"):
        list(reader)


def tls_is_required() -> None:
    root = {DatabaseOptions.TLS_ROOT_CERTS.value: Path(os.environ["ROOT_CERTIFICATE"]).read_text()}
    login = {"username": "tukwila", "password": PASSWORD}
    with dbapi.connect(FLIGHT, db_kwargs=login | root, autocommit=True) as connection, connection.cursor() as cursor:
        assert cursor.execute("select count(*) from people").fetchall() == [(3,)]
    with fails("Flight"):
        flight.connect(FLIGHT.replace("+tls", "")).authenticate_basic_token("tukwila", PASSWORD)
