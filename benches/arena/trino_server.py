"""One Trino on loopback, from conda-forge. It starts when a case first needs it and stays up, as it would in use."""

import atexit
import os
import subprocess
import sys
import time
from functools import cache

from .model import HOME
from .servers import free_port

PREFIX = HOME / "trino"
SERVER = PREFIX / "opt/trino-server"


@cache
def port() -> int:
    if not PREFIX.exists():
        install = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix", str(PREFIX)]
        subprocess.run([*install, "trino-server=434"], check=True)
    chosen, etc, plugins = free_port(), PREFIX / "arena/etc", PREFIX / "arena/plugins"
    etc.mkdir(parents=True, exist_ok=True)
    if not plugins.exists():  # only the one that is used, so that it starts sooner
        plugins.mkdir()
        (plugins / "postgresql").symlink_to(SERVER / "plugin/postgresql")
    files = {
        "jvm.config": ["-server", "-Xmx8G", "-XX:ReservedCodeCacheSize=512M", "-Djdk.attach.allowAttachSelf=true"],
        "node.properties": ["node.environment=arena", "node.internal-address=127.0.0.1", "node.bind-ip=127.0.0.1"],
        "config.properties": [
            f"http-server.http.port={chosen}",
            f"discovery.uri=http://127.0.0.1:{chosen}",
            f"plugin.dir={plugins}",
            "catalog.management=dynamic",
            "catalog.store=memory",
            "enable-large-dynamic-filters=true",
        ],
    }
    for name, lines in files.items():
        (etc / name).write_text("\n".join(lines))
    log = etc.with_name("log")
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, SERVER / "bin/launcher.py", "run", f"--etc-dir={etc}", f"--data-dir={etc.parent}"],
            env=os.environ | {"PATH": f"{PREFIX}/bin:{os.environ['PATH']}"},
            stdout=output,
            stderr=output,
        )
    atexit.register(server.wait)  # runs last; while one is stopping, no other can start
    atexit.register(server.terminate)
    while "SERVER STARTED" not in log.read_text():
        if server.poll() is not None:
            raise SystemExit(f"arena: Trino did not start; see {log}")
        time.sleep(0.5)
    return chosen
