"""Clients for either server's redirects and for LinkCtrl's API. No redirect is ever followed."""

import http.client
import json
import socket
from dataclasses import dataclass, field
from typing import Any

BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"

Answer = tuple[int, str | None]


@dataclass
class Visit:
    target: str
    method: str = "GET"
    headers: dict[str, str] = field(default_factory=dict)
    body: str = ""


def ask(address: str, visit: Visit) -> Answer:
    """Sends the request as raw bytes, since a client library would normalise its path."""
    host, port = address.rsplit(":", 1)
    headers = {"Host": "links.example", "User-Agent": BROWSER, **visit.headers}
    if visit.body:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        headers["Content-Length"] = str(len(visit.body))
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection((host, int(port)), timeout=10) as connection:
        connection.sendall(
            f"{visit.method} {visit.target} HTTP/1.1\r\n{lines}\r\n{visit.body}".encode()
        )
        response = http.client.HTTPResponse(connection, method=visit.method)
        response.begin()
        response.read()
        return response.status, response.getheader("Location")


class Api:
    """A session with LinkCtrl's API. On a new install it creates the first account."""

    def __init__(self, address: str) -> None:
        self.address, self.cookie = address, ""
        account = {"email": "comparison@example.com", "password": "only-for-the-comparison"}
        try:
            self.call("POST", "/auth/setup", account)
        except RuntimeError:
            pass
        self.call("POST", "/auth/login", account)

    def call(self, method: str, path: str, body: object = None) -> Any:
        connection = http.client.HTTPConnection(self.address, timeout=30)
        headers = {"Content-Type": "application/json", "Cookie": self.cookie}
        connection.request(
            method, f"/api/v1{path}", None if body is None else json.dumps(body), headers
        )
        response = connection.getresponse()
        text = response.read()
        connection.close()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {text!r}")
        self.cookie = response.getheader("Set-Cookie", self.cookie).split(";")[0]
        return json.loads(text) if text else None
