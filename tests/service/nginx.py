"""nginx on loopback, with everything that it writes in one folder."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from tests.service.running import free_port, until

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        {locations}
    }}
}}
"""


@contextlib.contextmanager
def nginx(folder, locations):
    """Yields its URL."""
    if NGINX is None:
        pytest.skip("Install nginx to test the service behind it.")
    port = free_port()
    (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, locations=locations))

    def listens():
        assert process.poll() is None, "nginx did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
