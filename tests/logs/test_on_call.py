"""The webhook and the metrics, against a mock and against the real tools. All is on loopback."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import urllib3

from benchmarks.logs.traffic import START, entries, log
from everlearn.logs import webhook

EXAMPLES = Path(__file__).parents[2] / "examples" / "watch"
FLOOD = log("plain", entries(0, START, 1800, 10, "warning flood", range(1200, 1400)))
ALERTMANAGER = shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhook, "_FIRST_PAUSE", 0.01)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.failures > 0:
                server.failures -= 1
                self.send_response(503)
            else:
                server.bodies.append(body)
                server.authorization = self.headers["Authorization"]
                self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.failures, server.bodies = 0, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_incident_fires_and_resolves_despite_failures(watch, receiver):
    receiver.failures = 3
    watch(FLOOD, "--webhook", receiver.url.replace("//", "//me:p%40ss@") + "/hook")
    alerts = [alert for body in receiver.bodies for alert in body["alerts"]]
    fired, resolved = (alert for alert in alerts if alert["labels"]["severity"] == "page")
    assert (fired["status"], resolved["status"]) == ("firing", "resolved")
    assert fired["labels"] == resolved["labels"]
    assert receiver.authorization == "Basic bWU6cEBzcw=="


def test_what_was_not_delivered_is_sent_by_the_next_run(watch, receiver, monkeypatch):
    url, receiver.failures = receiver.url + "/api/v2/alerts", 10**6
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "_LAST_TRIES_SECONDS", 0.05)
        watch(b"FATAL gone\n", "--webhook", url, "--warm-up", 0)
    receiver.failures = 0
    watch(b"", "--webhook", url)
    assert [alert["annotations"]["description"] for (alert,) in receiver.bodies] == ["FATAL gone"]


def test_a_wrong_url_or_a_port_in_use_is_refused(command, receiver):
    assert command("watch", "model", "-", "--webhook", "file:///x").refused("--webhook")
    assert command("watch", "model", "-", "--metrics-port", receiver.server_port).refused("in use")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(*command):
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(url, condition):
    deadline = time.monotonic() + 120
    while True:
        with suppress(urllib3.exceptions.HTTPError, ValueError):
            if condition(answer := urllib3.request("GET", url, retries=False).json()):
                return answer
        assert time.monotonic() < deadline, url
        time.sleep(0.2)


@pytest.mark.skipif(not (ALERTMANAGER and shutil.which("prometheus")), reason="needs both tools")
def test_alertmanager_gets_the_page_and_prometheus_the_heartbeat(command):
    alerting, scraping, metrics = (f"127.0.0.1:{free_port()}" for _ in range(3))
    scrape = {"job_name": "everlearn", "static_configs": [{"targets": [metrics]}]}
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [scrape],
    }
    Path("prometheus.yml").write_text(
        json.dumps(settings | {"rule_files": [str(EXAMPLES / "rules.yml")]})
    )
    lines = FLOOD.splitlines(True)
    middle = next(at for at, line in enumerate(lines) if b" 00:22:0" in line)
    Path("app.log").write_bytes(b"".join(lines[:middle]))
    pages = f"http://{alerting}/api/v2/alerts?filter=severity%3Dpage&filter=kind%3Drate"
    with (
        running(
            ALERTMANAGER,
            f"--config.file={EXAMPLES}/alertmanager.yml",
            "--storage.path=alerts",
            f"--web.listen-address={alerting}",
            "--cluster.listen-address=",
        ),
        running(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=series",
            f"--web.listen-address={scraping}",
        ),
        running(
            sys.executable,
            "-m",
            "everlearn",
            "watch",
            "model",
            "app.log",
            "--metrics-port",
            metrics,
            "--webhook",
            f"http://{alerting}/api/v2/alerts",
        ) as watcher,
    ):
        (alert,) = wait_for(pages, bool)
        assert "query was retried" in alert["annotations"]["description"]
        assert alert["receivers"] == [{"name": "on-call"}]
        with open("app.log", "ab") as file:
            file.writelines(lines[middle:])
        wait_for(pages, lambda alerts: not alerts)
        query = f"http://{scraping}/api/v1/query?query="
        for true in (
            f"everlearn_watch_lines_total=={len(lines)}",
            "time()-everlearn_watch_heartbeat_timestamp_seconds<30",
        ):
            wait_for(query + true, lambda answer: answer["data"]["result"])
        watcher.kill()
        wait_for(
            query + 'ALERTS{alertname="LogWatcherStopped"}', lambda answer: answer["data"]["result"]
        )
