"""`tukwila serve` on free ports of loopback."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from adbc_driver_flightsql import dbapi


@dataclass(frozen=True)
class Served:
    pg: str
    flight: str
    http: str
    password: str
    pid: int
    catalog: Path

    def adbc(self) -> dbapi.Connection:
        login = {"username": "tukwila", "password": self.password}
        return dbapi.connect(f"grpc://{self.flight}", db_kwargs=login, autocommit=True)


@contextmanager
def serve(binary: Path, catalog: str, *arguments: str) -> Iterator[Served]:
    password = secrets.token_hex()
    with tempfile.TemporaryDirectory() as name:
        file, log = Path(name, "tukwila.toml"), Path(name, "log")
        file.write_text(catalog)
        command = [str(binary.resolve()), "serve", "--pg", "0", "--flight", "0", "--http", "0", *arguments]
        environment = os.environ | {"TUKWILA_PASSWORD": password}
        with log.open("w") as stderr, subprocess.Popen(command, cwd=name, env=environment, stderr=stderr) as server:
            try:
                while not log.read_text().endswith("\n") and server.poll() is None:
                    time.sleep(0.05)
                if server.poll() is not None:
                    raise SystemExit(log.read_text())
                doors = json.loads(log.read_text().splitlines()[0])
                yield Served(doors["pg"], doors["flight"], doors["http"], password, server.pid, file)
            finally:
                server.terminate()
