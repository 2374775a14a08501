# Alert rules for Prometheus. They expect the gateway's scrape job to be named arq.
groups:
  - name: arq
    rules:
      - alert: ArqGatewayDown
        expr: up{job="arq"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The gateway does not answer. Agents keep running, with no network.
      - alert: ArqEngineDown
        expr: arq_engine_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The container engine does not answer, so no sandbox can start.
      - alert: ArqAuditFailing
        expr: increase(arq_audit_failures_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Events or recordings could not be written. Look at the disk of state_dir.
      - alert: ArqDiskLow
        expr: arq_disk_free_bytes < 5 * 2^30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.disk }} disk has under 5 GiB free. See `df --all` and `prune`.
      - alert: ArqLoginsSlow
        expr: histogram_quantile(0.9, rate(arq_login_seconds_bucket[10m])) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One login in ten takes over 5 s.
