# For each alert, "freshet check" reports the cause and the fix.
groups:
  - name: freshet
    rules:
      - alert: FreshetDown
        expr: up{job="freshet"} == 0 or freshet_applier_running == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The applier at {{ $labels.instance }} is down, or cannot read its database."
      - alert: FreshetSlotInactive
        expr: freshet_slot_active == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Replication slot {{ $labels.slot }} is inactive and retains WAL."
      - alert: FreshetLagging
        expr: freshet_slot_lag_bytes > 256 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replication slot {{ $labels.slot }} lags by {{ $value | humanize1024 }}B."
      - alert: FreshetSourceBlocked
        expr: freshet_source_blocked == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Source {{ $labels.source }} is blocked."
      - alert: FreshetTableFailing
        expr: freshet_table_status{status="failing"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Stream table {{ $labels.table }} is failing."
      - alert: FreshetOldTransaction
        expr: freshet_health_findings{check="old_transaction"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A long-running transaction prevents vacuum from removing dead rows."
      - alert: FreshetDeadTuples
        expr: freshet_health_findings{check="dead_tuples"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Sources or Freshet's own tables have many dead rows."
