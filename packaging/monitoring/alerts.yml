# Prometheus alert rules. HopdDown expects the scrape job to be named "hopd".
groups:
  - name: hopd
    rules:
      - alert: HopdDown
        expr: up{job="hopd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: HopdUnavailable
        expr: >-
          sum by (job, instance) (rate(hopd_answers_total{outcome="unavailable"}[5m]))
          / sum by (job, instance) (rate(hopd_answers_total{outcome!="health"}[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers more than 1% of requests with 503"

      - alert: HopdPostgresDown
        expr: hopd_postgres_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Postgres, and serves cached links until the outage limit"

      - alert: HopdPostgresReadOnly
        expr: hopd_postgres_read_only == 1 and hopd_postgres_up == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} finds no Postgres that accepts writes, so gates answer 503 and clicks wait"

      - alert: HopdDumpFailing
        expr: hopd_shared_dump_failing == 1 or hopd_cache_dump_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its dump, so a restart would need Postgres"

      - alert: HopdEditsUnheard
        expr: hopd_postgres_subscribed == 0 and hopd_postgres_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches Postgres, but LISTEN does not work"

      - alert: HopdRedisDown
        expr: hopd_redis_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so its misses go to Postgres"

      - alert: HopdFileRefused
        expr: hopd_files_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused the latest version of a file"

      - alert: HopdCertificateFailing
        expr: hopd_tls_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load a certificate"

      - alert: HopdOrderFailing
        expr: hopd_acme_failing > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot get a certificate; see `hopd certificate list`"

      - alert: HopdCertificateNotRenewed
        expr: hopd_tls_expiring > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a certificate that should have been renewed by now"

      - alert: HopdCertificateExpiring
        expr: hopd_tls_lapsing > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a certificate that is about to expire, or has expired"

      - alert: HopdSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (job, instance, le) (rate(hopd_answer_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 100 ms for 1% of its answers"

      - alert: HopdConnectionLimit
        expr: rate(hopd_connections_cut_total{reason="limit"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} closes connections to make room for new ones"

      - alert: HopdSpoolFilling
        expr: hopd_spool_bytes > 512 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 512 MiB of clicks waiting, half the default spool limit"

      - alert: HopdClickInboxFilling
        expr: max by (job) (hopd_click_inbox_bytes) > 512 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 512 MiB of far replicas' clicks wait to be counted; run a replica beside the database"

      - alert: HopdClicksDropped
        expr: increase(hopd_clicks_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} dropped clicks from its {{ $labels.from }}"
