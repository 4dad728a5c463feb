"""hopd and its peers, each serving one redirect over HTTPS, and the program that visits them."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import TARGET, build_visit, free_port, pinned, running
from rounds import SERVER_CPU

CONFIGS = {
    "nginx": """
daemon off; master_process off; pid {dir}/nginx.pid;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 1000000000;
  server {{
    listen 127.0.0.1:{port} ssl backlog=4096; http2 on;
    listen 127.0.0.1:{port} quic;
    ssl_protocols TLSv1.3; ssl_conf_command NumTickets 1;
    ssl_certificate {dir}/tls/s.crt; ssl_certificate_key {dir}/tls/s.key;
    return 302 {target};
  }}
}}
""",
    "haproxy": """
global
  nbthread 1
  maxconn 4096
  limited-quic
defaults
  mode http
  timeout client 75s
frontend redirects
  bind 127.0.0.1:{port} ssl crt {dir}/both.pem alpn h2,http/1.1
  bind quic4@127.0.0.1:{port} ssl crt {dir}/both.pem alpn h3
  http-request redirect location {target} code 302
""",
    "h2o": """
num-threads: 1
listen:
  host: 127.0.0.1
  port: {port}
  ssl: {{certificate-file: {dir}/tls/s.crt, key-file: {dir}/tls/s.key, ocsp-update-interval: 0}}
hosts:
  s.example:
    paths:
      /:
        redirect: {target}
""",
    "caddy": """
{{
  admin off
  auto_https off
}}
https://s.example:{port} {{
  bind 127.0.0.1
  tls {dir}/tls/s.crt {dir}/tls/s.key
  redir {target} 302
}}
""",
}


@dataclass
class Server:
    name: str
    pid: int
    port: int


def command_for(name: str, port: int, work: Path, args: argparse.Namespace) -> list[str]:
    if name not in CONFIGS:
        (work / "links.csv").write_text(f"promo,{TARGET}\n")
        command = [args.hopd if name == "hopd" else name, "serve", "--links", f"{work}/links.csv"]
        command += ["--tls-listen", f"127.0.0.1:{port}", "--tls-dir", f"{work}/tls"]
        command += ["--quic-listen", f"127.0.0.1:{port}"]
        return command + ["--admin-listen", "127.0.0.1:0", "--state-dir", f"{work}/state{port}"]
    config = work / f"{name}.conf"
    config.write_text(CONFIGS[name].format(dir=work, port=port, target=TARGET))
    return {
        "nginx": ["nginx", "-e", "stderr", "-c", str(config)],
        "haproxy": ["haproxy", "-db", "-f", str(config)],
        "h2o": ["h2o", "-c", str(config)],
        "caddy": [args.caddy, "run", "--adapter", "caddyfile", "--config", str(config)],
    }[name]


@contextlib.contextmanager
def serving(names: list[str], work: Path, args: argparse.Namespace) -> Iterator[list[Server]]:
    """Starts each server with the certificate in `work`, and builds `work/visit`."""
    build_visit(work)
    # Caddy writes to these directories.
    os.environ.update(XDG_CONFIG_HOME=str(work), XDG_DATA_HOME=str(work))
    with contextlib.ExitStack() as stack:
        servers = []
        with pinned(SERVER_CPU):
            for name in names:
                port = free_port()
                pid = stack.enter_context(running(command_for(name, port, work, args), port))
                servers.append(Server(name, pid, port))
        yield servers
