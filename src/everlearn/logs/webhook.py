"""Sending events to Alertmanager, or to anything that takes its webhooks."""

import logging
import threading
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import urllib3

from everlearn.core.errors import EverlearnError
from everlearn.logs.events import Event

Alert = dict[str, Any]

_RESEND_SECONDS, _LIFE_SECONDS = 60.0, 300.0
"""Alertmanager resolves an alert that is not sent again, so an open incident's is repeated."""
_FIRST_PAUSE, _LONGEST_PAUSE, _TIMEOUT, _LAST_TRIES_SECONDS = 0.5, 30.0, 10.0, 10.0
_BATCH, _MOST_WAITING, _MOST_PAGES, _LONGEST_TEXT = 64, 10_000, 1000, 8000
_WORTH_RETRYING = 401, 403, 404, 408, 429
"""Besides 5xx. These come from a proxy or a setting, which someone may mend."""

_log = logging.getLogger(__name__)


class Webhook:
    """Delivers in order from a thread, so that a slow receiver holds up no reading.

    A URL that ends in /alerts gets the list that Alertmanager's API takes. Any other gets the
    object that Alertmanager sends to its own webhooks.
    """

    def __init__(self, url: str) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except urllib3.exceptions.LocationParseError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise EverlearnError(
                "--webhook needs a URL such as http://localhost:9093/api/v2/alerts"
            )
        self._url, self._host = parts._replace(auth=None).url, parts.netloc
        self._headers = urllib3.make_headers(basic_auth=parts.auth and unquote(parts.auth))
        self._is_api = (parts.path or "").rstrip("/").endswith("/alerts")
        self._pool = urllib3.PoolManager(retries=False, timeout=_TIMEOUT)
        self._waiting: list[Alert] = []
        self._pages: dict[str, Alert] = {}
        self._changed, self._hurry = threading.Condition(), threading.Event()
        self._resent, self.failures, self._finished = 0.0, 0, False
        threading.Thread(target=self._deliver, daemon=True).start()

    @property
    def undelivered(self) -> list[Alert]:
        """The alerts that the receiver has not yet taken."""
        with self._changed:
            return list(self._waiting)

    def resume(self, undelivered: Iterable[Alert], open_pages: Iterable[Event]) -> None:
        """Go on with what an earlier run left."""
        self._pages = {page.id: _alert(page) for page in open_pages}
        for alert in undelivered:
            self._queue(alert)

    def send(self, event: Event) -> None:
        """Fire an alert for an event, or resolve that of an incident that has ended."""
        if event.state == "began":
            self._queue(alert := _alert(event))
            if event.severity == "page":
                self._pages[event.id] = alert
                if len(self._pages) > _MOST_PAGES:
                    del self._pages[next(iter(self._pages))]
        elif event.state == "ended" and (page := self._pages.pop(event.id, None)):
            self._queue(page | {"endsAt": _stamp(time.time())})

    def keep_firing(self, open_pages: Iterable[Event]) -> None:
        """Send the alerts of the open incidents again, if that is due."""
        if (
            self._is_api
            and time.monotonic() >= self._resent + _RESEND_SECONDS
            and not self._waiting
        ):
            self._resent = time.monotonic()
            for page in open_pages:
                self._pages[page.id] = alert = self._pages.pop(page.id, None) or _alert(page)
                self._queue(alert)

    def finish(self) -> None:
        """Wait a little for what is still to be delivered, and then stop."""
        self._hurry.set()
        with self._changed:
            if not self._changed.wait_for(lambda: not self._waiting, _LAST_TRIES_SECONDS):
                _log.warning(
                    "%d alerts were not delivered; the next run sends them", len(self._waiting)
                )
            self._finished = True
            self._changed.notify_all()

    def _queue(self, alert: Alert) -> None:
        with self._changed:
            if len(self._waiting) >= _MOST_WAITING:
                if alert["labels"]["severity"] != "page":
                    return
                later = range(_BATCH, len(self._waiting))  # The first may be on their way.
                notices = (at for at in later if self._waiting[at]["labels"]["severity"] != "page")
                del self._waiting[next(notices, _BATCH)]
            self._waiting.append(alert)
            self._changed.notify_all()

    def _deliver(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._finished)
                if self._finished:
                    return
                batch = self._waiting[:_BATCH]
            problem, lasting = self._post(batch)
            if problem:
                self.failures += 1
                if lasting or pause == _FIRST_PAUSE:
                    outcome = f"dropped {len(batch)} alerts" if lasting else "trying again"
                    _log.warning("The webhook at %s failed (%s); %s", self._host, problem, outcome)
            if problem and not lasting:
                if self._hurry.wait(pause):
                    time.sleep(_FIRST_PAUSE)
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            pause = _FIRST_PAUSE
            with self._changed:
                del self._waiting[: len(batch)]
                self._changed.notify_all()

    def _post(self, alerts: list[Alert]) -> tuple[str, bool]:
        """What went wrong, if anything, and whether trying again would be of no use."""
        expiry = {"endsAt": _stamp(time.time() + _LIFE_SECONDS)}
        body = [expiry | alert for alert in alerts] if self._is_api else _notification(alerts)
        try:
            status = self._pool.request("POST", self._url, json=body, headers=self._headers).status
        except urllib3.exceptions.HTTPError as error:
            return type(error).__name__, False  # Its text may have the URL, and so a secret.
        if status < 300:
            return "", False
        return f"status {status}", 400 <= status < 500 and status not in _WORTH_RETRYING


def _stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def _alert(event: Event) -> Alert:
    fields = event.as_json()
    labels = {name: fields[name] for name in ("id", "incident", "kind", "severity", "source")}
    summary = event.reason or event.cause or event.text.partition("\n")[0]
    annotations = {"summary": summary[:200], "description": event.text[:_LONGEST_TEXT]}
    annotations |= {
        name: str(fields[name])
        for name in ("time", "line", "count", "cause", "group")
        if fields[name]
    }
    # The log's clock may be far from the receiver's, which would take the alert as long over.
    return {
        "labels": {"alertname": "everlearn"} | labels,
        "annotations": annotations,
        "startsAt": _stamp(time.time()),
    }


def _notification(alerts: list[Alert]) -> dict[str, Any]:
    """Version 4 of Alertmanager's webhook."""
    firing = {"status": "firing", "endsAt": "0001-01-01T00:00:00Z"}
    listed = [
        alert
        | ({"status": "resolved"} if "endsAt" in alert else firing)
        | {"generatorURL": "", "fingerprint": alert["labels"]["id"]}
        for alert in alerts
    ]

    def common(part: str) -> dict[str, str]:
        return {
            k: v for k, v in alerts[0][part].items() if all(a[part].get(k) == v for a in alerts)
        }

    return {
        "version": "4",
        "groupKey": "everlearn",
        "truncatedAlerts": 0,
        "status": "firing" if any(each["status"] == "firing" for each in listed) else "resolved",
        "receiver": "everlearn",
        "groupLabels": {"alertname": "everlearn"},
        "commonLabels": common("labels"),
        "commonAnnotations": common("annotations"),
        "externalURL": "",
        "alerts": listed,
    }
