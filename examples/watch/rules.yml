# Prometheus rules that watch the watcher. Scrape its --metrics-port.
groups:
  - name: everlearn
    rules:
      - alert: LogWatcherStopped
        expr: >
          absent(everlearn_watch_heartbeat_timestamp_seconds)
          or time() - everlearn_watch_heartbeat_timestamp_seconds > 120
        for: 2m
        labels: {severity: page}
      - alert: LogWatcherCannotDeliver
        expr: everlearn_watch_webhook_waiting > 0
        for: 5m
        labels: {severity: page}
