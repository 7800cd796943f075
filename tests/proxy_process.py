"""A real nginx in front of a service, with TLS and a path prefix, set up as docs/operations.md says."""

import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.service_process import TOKEN, eventually

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
needs_nginx = pytest.mark.skipif(not (NGINX and shutil.which("openssl")), reason="needs nginx and openssl")
_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        location {prefix}/ {{
            proxy_pass {service}/;
            proxy_http_version 1.1;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Prefix {prefix};
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_redirect off;
            proxy_read_timeout 330s;
            proxy_request_buffering off;
            client_max_body_size 0;
        }}
    }}
}}
"""


class Proxy:
    """`url` ends with the prefix. `certificate` is the file for `SSL_CERT_FILE`, and `http` has the token."""

    def __init__(self, folder, service_url, prefix="/team/tune"):
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
            " -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout key.pem -out certificate.pem".split(),
            cwd=folder,
            check=True,
            capture_output=True,
        )
        port = free_port()
        (folder / "nginx.conf").write_text(_CONFIGURATION.format(port=port, prefix=prefix, service=service_url))
        self.prefix, self.url, self.certificate = (
            prefix,
            f"https://localhost:{port}{prefix}",
            folder / "certificate.pem",
        )
        self.process = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        trust, headers = ssl.create_default_context(cafile=self.certificate), {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=150, trust_env=False, verify=trust)
        eventually(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, "nginx has stopped"
        with suppress(httpx.ConnectError):
            return self.http.get("/healthz").is_success
        return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
