"""Ten million rows of five columns, as Parquet, as CSV and in PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from arena import servers
from arena.model import HOME, Table

ROWS = 10_000_000
DATA = f"""
    select n as id, (hash(n) % 100000)::int as customer, (hash(n, 1) % 1000000 / 100)::double as amount,
           date '2020-01-01' + (n % 2000)::int as day, 'order-' || hash(n, 2) % 1000000000 as reference
    from range({ROWS}) t(n)"""


@contextmanager
def loaded() -> Iterator[tuple[Path, str]]:
    """The folder of `ledger.parquet` and `ledger.csv`, and the URL of the database that has the table `ledger`."""
    folder = HOME / "data" / "ledger_100"
    folder.mkdir(parents=True, exist_ok=True)
    for file in folder / "ledger.parquet", folder / "ledger.csv":
        if not file.exists():
            duckdb.execute(f"copy ({DATA}) to '{file}' (use_tmp_file)")
    with servers.postgres() as port:
        table = Table("postgres", "ledger_100", "ledger")
        servers.load(port, table, "main")
        yield folder, f"postgres://arena@127.0.0.1:{port}/{servers.database(table, 'main')}?sslmode=disable"
