"""Proxies in front of the server, and proxies that the environment names for its clients."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urljoin

import httpx
import pytest
from click.testing import CliRunner

from service.cli import main
from tests.service.nginx import nginx
from tests.service.running import PATIENCE, Server, free_port
from tests.service.samples import as_csv, refused, request, rows

ROOT = Path(__file__).parents[2]
KEY = "a-secret"
PAGE = {"Accept": "text/html"}


def recipe(server, prefix):
    """The docs' own text."""
    text = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.DOTALL)[1]
    return text.replace("http://127.0.0.1:8000", server.url).replace("/glm/", f"{prefix}/")


def command(line, code=0, **environment):
    unset = dict.fromkeys(name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("GLM_"))
    result = CliRunner().invoke(main, line, env=unset | environment, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("keyed"), api_key=KEY)
    try:
        server.start()
        for _ in range(2):
            server.train(**request(name="m"))
        yield server
    finally:
        server.close()


# A prefix that is also the start of a route must not be taken for one.
@pytest.fixture(scope="module", params=["", "/glm", "/models"])
def proxied(request, keyed, tmp_path_factory):
    """A client with the key, whose base URL is nginx's."""
    with (
        nginx(tmp_path_factory.mktemp("nginx"), recipe(keyed, request.param)) as url,
        httpx.Client(base_url=url + request.param, auth=("", KEY), timeout=PATIENCE, trust_env=False) as client,
    ):
        yield client


def follow(client, reply, link):
    """As a browser would."""
    found = client.get(urljoin(str(reply.url), link))
    assert found.status_code == 200, (link, found.text)
    assert str(found.url).startswith(str(client.base_url))
    return found


@pytest.mark.parametrize(
    "header", ["Forwarded", "Via", "X-Real-IP", "X-Forwarded-For", "X-Forwarded-Proto", "x-forwarded-anything"]
)
def test_without_a_key_a_proxys_header_is_refused(client, keyed, header):
    refused(client.get("/models", headers={header: "x"}), 403, "proxy", "GLM_API_KEY")
    refused(client.post("/models/m/predict", json={"data": rows()}, headers={header: ""}), 403, "proxy")
    assert keyed.client.get("/models", headers={header: "x"}).status_code == 200


def test_without_a_key_http_1_0_is_refused_and_allowed_hosts_change_nothing(start_server):
    server = start_server(allowed_hosts="glm.example", fit_workers=0)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /models HTTP/1.0\r\nHost: glm.example\r\n\r\n")
        assert connection.recv(12).split()[1] == b"403"
    assert server.client.get("/models", headers={"Host": "glm.example"}).status_code == 200
    refused(server.client.get("/models", headers={"Host": "glm.example", "Via": "1.1 edge"}), 403, "proxy")


def test_without_a_key_nginx_lets_nobody_in(server, client, tmp_path):
    dataset = client.post("/datasets", content=as_csv(rows())).headers["location"]
    # HTTP/1.0 is the default of Debian's nginx, but not of every later release.
    plain = f"location / {{ proxy_pass {server.url}; proxy_http_version 1.0; }}"
    with nginx(tmp_path, plain + recipe(server, "/glm")) as url, httpx.Client(trust_env=False) as stranger:
        for base in (url, f"{url}/glm"):
            refused(stranger.get(f"{base}/models"), 403, "proxy")
            refused(stranger.delete(base + dataset), 403, "proxy")
    assert client.delete(dataset).status_code == 204


def test_the_recipe_needs_the_key_and_takes_it_from_its_own_pages(proxied):
    refused(proxied.get("/models", auth=None), 401)
    origin = f"http://{proxied.base_url.netloc.decode()}"
    assert proxied.post("/models/m@1/predict", json={"data": rows()}, headers={"Origin": origin}).status_code == 200


def test_every_location_leads_back_through_the_proxy(proxied):
    past_nginxs_default_limit = as_csv(rows(count=120_000)).encode()
    diverging = request(family="gaussian", solver={"method": "sgd", "learning_rate": 100})
    replies = [
        proxied.post("/datasets", content=iter([past_nginxs_default_limit])),
        proxied.post("/train", json=request()),
        proxied.post("/train", json=diverging, params={"wait": PATIENCE}),
        proxied.post("/models/m/update", json={"data": rows(1)}),
        proxied.post("/models/import", content=proxied.get("/models/m/export").content),
        proxied.get("/families/"),
    ]
    assert [reply.status_code for reply in replies] == [201, 202, 422, 202, 201, 307]
    for reply in replies:
        follow(proxied, reply, reply.headers["location"])


def test_the_next_page_is_behind_the_proxy(proxied):
    first = proxied.get("/models", params={"name": "m", "limit": 1})
    assert follow(proxied, first, first.json()["next"]).json()["models"][0]["version"] == 1


def test_the_pages_link_through_the_proxy(proxied):
    home = proxied.get("/", headers=PAGE)
    links = re.findall(r'<a href="([^"]+)"', home.text)
    docs = follow(proxied, home, links[0])
    report = follow(proxied, home, re.search(r'href="([^"]+/report)"', home.text)[1])
    assert "model report" in report.text
    for asset in re.findall(r'(?:src|href)="([^"]+)"', docs.text):
        follow(proxied, docs, asset)
    document = follow(proxied, docs, re.search(r"url: '([^']+)'", docs.text)[1])
    # What "Try it out" calls.
    server = document.json().get("servers", [{"url": ""}])[0]["url"]
    follow(proxied, document, f"{server}/families")


def test_the_command_works_through_the_proxy(proxied, tmp_path):
    (tmp_path / "rows.csv").write_text(as_csv(rows()))
    environment = {"GLM_URL": str(proxied.base_url), "GLM_API_KEY": KEY}
    model = json.loads(command(f"train {tmp_path}/rows.csv --family poisson --target y --json", **environment))
    assert command(f"predict {model['id']} {tmp_path}/rows.csv", **environment).startswith("y,x,group,mean\n")
    assert model["id"] in command("models", **environment)


def test_a_redirect_keeps_the_proxys_scheme_and_leaves_no_trace(keyed):
    headers = {"Host": "glm.example", "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/a/b"}
    assert keyed.client.get("/models/", headers=headers).headers["location"] == "https://glm.example/a/b/models"
    assert keyed.client.get("/openapi.json", headers=headers).json()["servers"] == [{"url": "/a/b"}]
    assert "servers" not in keyed.client.get("/openapi.json").json()


@pytest.mark.parametrize("prefix", ["//other.example", "/\\other.example", "glm", "/a'b", "/<script>", "/a?b"])
def test_a_prefix_is_a_plain_path(keyed, prefix):
    refused(keyed.client.get("/docs", headers={"X-Forwarded-Prefix": prefix}), 400, "X-Forwarded-Prefix")


def test_a_prefix_opens_no_closed_route(keyed):
    reply = httpx.get(f"{keyed.url}/docs/models", headers={"X-Forwarded-Prefix": "/docs"}, trust_env=False)
    refused(reply, 404)


@pytest.fixture
def outbound():
    """A mock of a company's proxy. It notes each URL, and answers by itself."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            proxy.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"families": []}')

    with HTTPServer(("127.0.0.1", 0), Handler) as proxy:
        url = f"http://127.0.0.1:{proxy.server_port}"
        proxy.asked, proxy.environment = [], {"http_proxy": url, "ALL_PROXY": url}
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST", "0.0.0.0"])
def test_the_command_calls_this_machine_directly(keyed, outbound, host):
    assert "poisson" in command(f"families --url {host}:{keyed.port}", GLM_API_KEY=KEY, **outbound.environment)
    assert outbound.asked == []


def test_the_command_reaches_a_remote_server_through_the_proxy(outbound):
    assert json.loads(command("families --url http://glm.invalid --json", **outbound.environment)) == {"families": []}
    assert outbound.asked == ["http://glm.invalid/families"]


def test_the_command_names_a_proxy_that_is_at_fault(tmp_path):
    remote, nobody = "families --url http://glm.invalid", f"http://127.0.0.1:{free_port()}"
    assert "http_proxy" in command(remote, code=3, http_proxy=nobody)
    assert "http_proxy" in command(remote, code=2, http_proxy="ftp://127.0.0.1:1")
    with nginx(tmp_path, f"location / {{ proxy_pass {nobody}; }}") as url:
        assert re.search("502 Bad Gateway.*a proxy has answered", command(f"families --url {url}", code=3))


def test_the_images_health_check_asks_the_server_itself(keyed, outbound):
    _, *arguments = json.loads(re.search(r"^ +CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])

    def healthy(port, default=8000):
        check = [sys.executable, *(argument.replace("8000", str(default)) for argument in arguments)]
        return subprocess.run(check, env=outbound.environment | {"GLM_PORT": str(port)}).returncode == 0

    assert healthy(keyed.port)
    assert healthy("tcp://127.0.0.1:1", default=keyed.port)
    assert not healthy(free_port())
    assert outbound.asked == []
