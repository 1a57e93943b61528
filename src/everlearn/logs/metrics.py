"""What a running watcher shows to Prometheus."""

from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, start_http_server

from everlearn.core.errors import explaining
from everlearn.logs.events import Event
from everlearn.logs.traffic.signals import KINDS
from everlearn.logs.watching import Watch
from everlearn.logs.webhook import Webhook


class Metrics:
    """Serves /metrics from a thread. Only the watch loop sets the heartbeat, so a hang shows."""

    def __init__(self, host: str, port: int) -> None:
        ProcessCollector(registry=(registry := CollectorRegistry()))

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"everlearn_watch_{name}", meaning, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"everlearn_watch_{name}", meaning, labels, registry=registry)

        self._heartbeat = gauge("heartbeat_timestamp_seconds", "When the watch loop last ran.")
        self._files = gauge("files", "Files that are followed.")
        self._incidents = gauge("open_incidents", "Incidents that have not ended.")
        self._undelivered = gauge("webhook_waiting", "Alerts that the webhook has not yet taken.")
        self._lines = counter("lines", "Lines read.")
        self._failures = counter("webhook_failures", "Requests to the webhook that failed.")
        self._events = counter("events", "Events that began.", "kind", "severity")
        for labels in product(("new", *KINDS), ("page", "notice")):
            self._events.labels(
                *labels
            )  # A series must be there at zero for its first rise to show.
        self._counted = 0, 0
        self._heartbeat.set_to_current_time()
        with explaining(f"listen on {host}:{port}"):
            self._server, _ = start_http_server(port, host, registry)

    def count(self, event: Event) -> None:
        """Count an event, unless it is later word of one."""
        if event.state == "began":
            self._events.labels(event.kind, event.severity).inc()

    def update(self, watch: Watch, webhook: Webhook | None) -> None:
        """Take the figures of a watch that is running."""
        (lines, failures), self._counted = (
            self._counted,
            (watch.lines_read, webhook.failures if webhook else 0),
        )
        self._lines.inc(self._counted[0] - lines)
        self._failures.inc(self._counted[1] - failures)
        self._heartbeat.set_to_current_time()
        self._files.set(watch.files)
        self._incidents.set(len(watch.monitor.model.knowledge.traffic.incidents.open))
        self._undelivered.set(len(webhook.undelivered) if webhook else 0)

    def close(self) -> None:
        """Stop serving, and free the port."""
        self._server.shutdown()
        self._server.server_close()
