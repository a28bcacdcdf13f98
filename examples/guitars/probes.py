"""Answers the kubelet's probes from a controller's status."""

import logging
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from resilient_watch import Controller

STUCK_SECONDS = 300


def serve_probes(controller: Controller[Any], address: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status = controller.status
            answers = {
                "/livez": status.alive and status.longest_running_seconds < STUCK_SECONDS,
                "/readyz": status.healthy,  # A standby is ready too, or no rollout could finish.
            }
            self.send_response(
                404 if self.path not in answers else 200 if answers[self.path] else 503
            )
            self.end_headers()

        def log_message(self, *args: Any) -> None:
            """Probes come every few seconds, and would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    server = Server((address, port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    logging.info("answering probes on port %d", server.server_port)
