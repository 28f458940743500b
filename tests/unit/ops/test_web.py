"""What the tools' HTTP client does with proxies, authorities, and answers that are not a page."""

import contextlib
import os
import socket
import socketserver
import ssl
import threading

import pytest

from sidecar.catalog import CatalogError
from sidecar.catalog.exports.posting import post_events
from sidecar.local.status import get
from sidecar.ops import web
from sidecar.ops.pods import Pod, ask
from tests.support.certificates import Identity, save

OK = b"HTTP/1.0 200 OK\r\n\r\n"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline().removeprefix(b"\r\n"), b""))
        self.rfile.read(2 if head.startswith(b"POST") else 0)
        self.server.heads.append(head.decode())
        with contextlib.suppress(OSError):
            self.wfile.writelines(self.server.answer)


@pytest.fixture
def serve(monkeypatch):
    """A server that sends these pieces to each request, and hangs up."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)

    def start(answer=(OK,), tls=None):
        server = cleanup.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.heads = answer, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.url = f"{'https' if tls else 'http'}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cleanup.callback(server.shutdown)
        return server

    with contextlib.ExitStack() as cleanup:
        yield start


@pytest.fixture
def private(serve, tmp_path):
    """An HTTPS server, with the file of the authority that vouches for it."""
    authority = Identity("authority")
    own = Identity("server", authority)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(save(tmp_path / "own.pem", own.pem + own.key_pem()))
    return serve(tls=tls), save(tmp_path / "ca.pem", authority.pem)


def problem(url):
    return ask([Pod.at(url)])[0].problem


def post(url):
    post_events([{}], url, "")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"", "cannot reach {}: it closed the connection"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{", "cannot reach {}: it closed the"),
        (b"\0\0\0\x04\0\0\0\0\0", "{} does not speak HTTP"),
        (b"220 mail\r\n\r\n", "{} does not speak HTTP"),
        (b"HTTP/1.0 302 Found\r\nLocation: /x\r\n\r\n", "{} answered 302 for /status: Found"),
        (b"HTTP/1.0 503 No\r\n\r\nstuck\nbadly", "{} answered 503 for /status: stuck"),
        (OK + b"<html>", "{} answered, but not with a sidecar's status"),
    ],
)
def test_an_answer_that_is_no_status_is_explained(serve, answer, said):
    server = serve([answer])
    assert problem(server.address).startswith(said.format(server.address))
    assert len(server.heads) == 1


def test_an_endless_answer_is_cut(serve):
    server = serve(iter(lambda: OK * 1000, None))
    assert len(web.get(server.url, 30, max_bytes=100_000).body) == 100_000


def test_silence_and_a_closed_port_are_told_apart():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert problem(url) == f"cannot reach {url}: Connection refused"
        silent.listen()
        with pytest.raises(web.Unreachable, match=r"^timed out$"):
            web.get(url, 0.05)


def test_a_sidecar_is_asked_through_no_proxy(serve, monkeypatch):
    server, proxy = serve(), serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    assert get(server.address, "/readyz") == (200, b"") and problem(server.url)
    assert (len(server.heads), proxy.heads) == (2, [])


def test_a_sidecar_behind_tls_is_verified(private, monkeypatch):
    server, authority = private
    assert "CERTIFICATE_VERIFY_FAILED" in problem(server.url)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    assert "answered, but not" in problem(server.url)


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [("", 1), ("127.1.0.0/16,.example", 1), ("x, 127.0.0.1", 0), ("127.0.0.0/8", 0), ("*", 0)],
)
def test_events_go_through_the_proxy_that_applies(serve, monkeypatch, no_proxy, proxied):
    server, proxy = serve(), serve()
    monkeypatch.setenv("http_proxy", proxy.address)
    monkeypatch.setenv("all_proxy", f"socks5://{proxy.address}")
    monkeypatch.setenv("no_proxy", no_proxy)
    post(server.url)
    assert (len(proxy.heads), len(server.heads)) == (proxied, 1 - proxied)


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_variable_names_the_authority_for_events(private, serve, monkeypatch, variable):
    server, authority = private
    with pytest.raises(CatalogError, match="CERTIFICATE_VERIFY_FAILED"):
        post(server.url)
    monkeypatch.setenv(variable, authority)
    post(server.url)
    assert len(server.heads) == 1
    monkeypatch.setenv(variable, f"{authority}.gone")
    post(serve().url)
    with pytest.raises(CatalogError, match=rf"{variable}, .*\.gone: No such file"):
        post(server.url)


def test_events_carry_nothing_from_netrc(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("NETRC", save(tmp_path / "netrc", "default login me password pw"))
    post((server := serve()).url)
    assert "application/json" in server.heads[0] and "Authorization" not in server.heads[0]


def test_an_unusable_proxy_is_not_quoted(serve, monkeypatch):
    server = serve()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:s3cret/x@{server.address}")
    with pytest.raises(CatalogError, match="a proxy variable") as caught:
        post(server.url)
    assert "s3cret" not in str(caught.value)
