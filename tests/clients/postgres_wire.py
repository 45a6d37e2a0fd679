"""psycopg, SQLAlchemy and pandas against a server over the tests' shop. The PG* variables say where it is."""

import datetime as dt
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import pq

ENDLESS = "select count(*) from generate_series(1, 1000000000000) t(n) where n % 7 = 9"
TEN = [(n,) for n in range(1, 11)]


def connect() -> psycopg.Connection[Any]:
    return psycopg.connect(autocommit=True)


@contextmanager
def fails(code: str, text: str = "") -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        assert error.sqlstate == code and text in str(error), f"{error.sqlstate}: {error}"
    else:
        raise AssertionError(f"there was no error {code}")


def wait_until(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def repeats() -> None:
    """From the sixth run on, psycopg prepares the statement."""
    with psycopg.connect() as db:
        for binary in False, True:
            for _ in range(8):
                assert (
                    db.execute("select id from orders where id > %s order by id", [0], binary=binary).fetchall() == TEN
                )
            with db.cursor("some", binary=binary) as cursor:
                cursor.execute("select id from orders where id > %s order by id", [0])
                assert [cursor.fetchmany(4) for _ in range(4)] == [TEN[:4], TEN[4:8], TEN[8:], []]
        for low in range(10):
            assert db.execute("select count(*) from orders where id > %s", [low], prepare=True).fetchone() == (
                10 - low,
            )
        with db.pipeline():
            cursors = [db.execute("select %s + 1", [n]) for n in range(50)]
        assert [cursor.fetchone() for cursor in cursors] == [(n + 1,) for n in range(50)]
        assert list(db.cursor().stream("select id from orders order by id")) == TEN


def types() -> None:
    """The table `kinds` reads the same through the server as from PostgreSQL itself."""
    with connect() as db, psycopg.connect(os.environ["SOURCE"]) as source:
        for zone in "UTC", "Asia/Kolkata":
            for connection in db, source:
                connection.execute(f"set time zone '{zone}'")
            for binary in False, True:
                ours = db.execute("select * from sales.kinds order by id", binary=binary)
                theirs = source.execute("select * from kinds order by id", binary=binary)
                assert [c.type_code for c in ours.description or []] == [c.type_code for c in theirs.description or []]
                assert (found := repr(ours.fetchall())) == (expected := repr(theirs.fetchall())), f"{found}\n{expected}"
        for binary in False, True:
            nested = db.execute("select {'a': [1, null], 'b': 'x\"'}, [[1], [2, 3]], null, 1::tinyint", binary=binary)
            assert nested.fetchone() == ({"a": [1, None], "b": 'x"'}, [[1], [2, 3]], None, 1)


def parameters() -> None:
    values = [
        *(None, True, -1, 2**40, 2**70, 1.5, float("inf"), "it's; -- \\ é", "", b"\x00\xff", b""),
        *map(Decimal, ["0", "-0.00012", "10000", "123456789012345678901234567890.12345678", "1.50", "1E+3"]),
        dt.date(1969, 12, 31),
        dt.time(23, 59, 59, 5),
        dt.datetime(2025, 3, 1, 20, 0, 0, 500),
        dt.datetime(2025, 3, 1, 20, tzinfo=dt.timezone(dt.timedelta(hours=-3))),
        dt.timedelta(days=-2, seconds=5, microseconds=7),
        [1, None, 3],
        [Decimal("1.5"), Decimal("2.25")],
    ]
    with connect() as db:
        for mark in "%t", "%b":
            for value in values:
                row = db.execute(f"select {mark}", [value]).fetchone()
                assert row == (value,), f"{mark} {value!r}: {row}"
            key = uuid.uuid4()
            assert db.execute(f"select {mark}", [key]).fetchone() == (str(key),)
            for wanted, column in ([3, 11], "id"), (["it's 3", 'a,"b'], "customer"):
                assert db.execute(f"select id from orders where {column} = any({mark})", [wanted]).fetchall() == [(3,)]
            assert db.execute(f"select id from orders where id = any({mark})", [[]]).fetchall() == []
            assert db.execute(f"select id from orders order by id limit {mark}", [2]).fetchall() == TEN[:2]
        assert db.execute("select id from orders where placed = %s", ["2025-03-03"]).fetchall() == [(3,)]
        with fails("22P02", "$1"):
            db.execute("select %t", [Decimal("NaN")])


def errors() -> None:
    with connect() as db:
        for sql, code in [
            ("selec 1", "42601"),
            ("select 1 +", "42601"),
            ("select * from nothing", "42P01"),
            ("select nothing from orders", "42703"),
            ("select nothing(1)", "42883"),
            ("select id, count(*) from orders", "42803"),
            ("select 1 / (id - 3) from sales.orders, (values (1)) v", "22012"),
            ("select 9223372036854775807 + n from generate_series(1, 2) t(n)", "22003"),
            ("select 'x'::int", "22P02"),
            ("delete from orders", "25006"),
            ("set nothing = 1", "42704"),
            ("set time zone 'Mars/Olympus'", "22023"),
            ("set search_path = sales", "0A000"),
            ("fetch nothing", "34000"),
        ]:
            with fails(code):
                db.execute(sql)
        with fails("42703", "LINE 2: nothing from orders\n        ^"):
            db.execute("select 'é'; select\nnothing from orders")
        with fails("54000", "the limit is"):
            db.execute("select length(%s)", ["x" * 5_000_000])
        assert db.execute("select length(%s)", ["x" * 3_000_000]).fetchone() == (3_000_000,)


def transactions() -> None:
    with psycopg.connect() as db:
        db.read_only = True

        def zone() -> str:
            assert db.execute("show timezone").fetchone() == (db.info.parameter_status("TimeZone"),)
            return str(db.info.timezone)

        db.execute("set time zone 'Asia/Tokyo'")
        db.rollback()
        assert zone() == "UTC"
        db.execute("set timezone = 'Europe/Paris'; set local timezone to 'Asia/Tokyo'")
        assert zone() == "Asia/Tokyo"
        db.commit()
        assert zone() == "Europe/Paris"
        with fails("22012"), db.transaction():
            db.execute("set time zone 9")
            assert db.execute("select extract(hour from timestamptz '2025-01-01 00:00Z')").fetchone() == (9,)
            db.execute("select 1 / 0")
        assert zone() == "Europe/Paris"
        with fails("22012"):
            db.execute("select 1 / 0")
        assert db.info.transaction_status == pq.TransactionStatus.INERROR
        with fails("25P02"):
            db.execute("select 1")
        db.rollback()
        assert db.execute("select 1").fetchone() == (1,)


def cancels() -> None:
    with connect() as db:
        done = threading.Event()

        def cancel() -> None:
            while not done.wait(0.1):
                db.cancel_safe()

        canceller = threading.Thread(target=cancel)
        canceller.start()
        try:
            with fails("57014", "cancelled"):
                db.execute(ENDLESS)
            with fails("57014", "cancelled"):
                for _ in db.cursor().stream("select * from generate_series(1, 1000000000000)", size=10_000):
                    pass
        finally:
            done.set()
            canceller.join()
        db.execute("set statement_timeout = 200")
        assert db.execute("show statement_timeout").fetchone() == ("200ms",)
        with fails("57014", "timeout"):
            db.execute(ENDLESS)


def changes() -> None:
    """A statement that was described keeps to its columns, though its file has others by now."""

    def write(text: str) -> None:
        with open(os.environ["FILE"], "w") as file:
            file.write(text)

    with connect() as db:
        pg = db.pgconn
        write("a,b\n1,2\n")
        pg.prepare(b"s", b"select * from changing where a > $1")
        described = pg.describe_prepared(b"s")
        assert (described.param_type(0), described.ftype(0)) == (20, 20)
        assert pg.exec_prepared(b"s", [b"0"], result_format=1).get_value(0, 0) == (1).to_bytes(8)
        for text in "a,b\n1.5,2\n", "b,a\n10,200\n", "a\n1\n":
            write(text)
            result = pg.exec_prepared(b"s", [b"0"], result_format=1)
            assert result.error_field(pq.DiagnosticField.SQLSTATE) == b"0A000", text


def reflection() -> None:
    import pandas as pd
    import sqlalchemy as sa

    engine = sa.create_engine("postgresql+psycopg://")
    inspector = sa.inspect(engine)
    assert inspector.get_schema_names() == ["information_schema", "public", "sales"]
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["orders"], ["big_orders"])
    assert sorted(inspector.get_table_names("sales")) == ["orders", "secrets"]
    assert inspector.has_table("orders") and not inspector.has_table("secrets")
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    orders = metadata.tables["orders"]
    columns = [f"{column.name} {column.type}" for column in orders.columns]
    assert columns == ["id INTEGER", "customer TEXT", "total NUMERIC(8, 2)", "placed DATE"], columns
    with engine.connect() as db:
        query = sa.select(sa.func.sum(orders.c.total)).where(orders.c.id.in_([1, 2]), orders.c.customer.like("it%"))
        assert db.scalar(query) == Decimal("3.75")
    frame = pd.read_sql_table("orders", engine, schema="sales")
    assert frame.shape == (10, 4) and frame["placed"].max() == pd.Timestamp("2025-03-10")
    frame = pd.read_sql("select count(*), max(id) from orders where id > %(low)s", engine, params={"low": 7})
    assert frame.to_dict("records") == [{"count": 3, "max": 10}]


def queue() -> None:
    """The server runs one query at a time and queues one more. The user `hasty` has a timeout."""
    with connect() as first, connect() as second, connect() as third:

        def is_full() -> bool:
            # The second may have found the third in the queue.
            second.pgconn.consume_input()
            if not second.pgconn.is_busy():
                while second.pgconn.get_result():
                    pass
                second.pgconn.send_query(b"select count(*) from orders")
            try:
                third.execute("select count(*) from orders")
            except psycopg.errors.InsufficientResources as error:
                return "busy" in str(error)
            except psycopg.errors.QueryCanceled:
                pass
            return False

        third.execute("set statement_timeout = 100")
        first.pgconn.send_query(ENDLESS.encode())
        with psycopg.connect(user="hasty", password="x", autocommit=True) as hasty:
            hasty.execute("set statement_timeout = 0")
            with fails("57014", "timeout of 1s"):
                while True:
                    hasty.execute("select count(*) from orders")
        wait_until(is_full)
        assert third.execute("set statement_timeout = 0").statusmessage == "SET"
        first.close()
        result = second.pgconn.get_result()
        assert result is not None and result.get_value(0, 0) == b"10"
        second.close()


def stalls() -> None:
    """The server runs one query at a time, and stops one whose client has taken nothing for a few seconds."""
    with connect() as slow, connect() as other:
        rows = slow.cursor().stream("select n, repeat('x', 100) from generate_series(1, 1000000000000) t(n)", size=1000)
        assert next(rows)[0] == 1
        assert other.execute("select count(*) from orders").fetchone() == (10,)
        time.sleep(5)
        with fails("57014", "taken no rows"):
            for _ in rows:
                pass


def lets_go() -> None:
    """The source takes one query at a time."""
    with psycopg.connect() as slow, connect() as other:
        for name, sql in ("whole", "select n from sales.many"), ("failing", "select 1 / (n - 400000) from sales.many"):
            with slow.cursor(name) as cursor:
                cursor.execute(sql)
                first = cursor.fetchmany(2)
                assert other.execute("select count(*) from orders").fetchone() == (10,)
                if name == "whole":
                    assert sorted(first + cursor.fetchall()) == [(n,) for n in range(1, 400_001)]
                else:
                    with fails("22012"):
                        cursor.fetchall()


def lasts() -> None:
    """A connection follows the server's reloads, which the test makes as this asks for them."""

    def ask(step: str) -> None:
        print(step, flush=True)
        input()

    with psycopg.connect(user="ana", password="x", autocommit=True) as db:
        db.execute("set time zone 'Asia/Tokyo'")
        assert db.execute("select * from v", prepare=True).fetchone() == (1,)
        ask("redefine")
        assert db.execute("select * from v", prepare=True).fetchone() == (2,)
        assert db.execute("show timezone").fetchone() == ("Asia/Tokyo",)
        ask("break")
        assert db.execute("select * from v").fetchone() == (2,)
        ask("revoke")
        with fails("42P01"):
            db.execute("select * from v", prepare=True)
        ask("remove")
        with fails("28P01"):
            db.execute("select 1")
