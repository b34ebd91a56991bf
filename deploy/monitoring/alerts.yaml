# Prometheus alerts for gateways that are scraped as the job exeat. See docs/guides/monitoring.md.
groups:
  - name: exeat
    rules:
      - alert: ExeatDown
        expr: up{job="exeat"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so its sandboxes may have no way out."
      - alert: ExeatKilled
        expr: exeat_killed == 1
        labels: {severity: critical}
        annotations:
          summary: "The kill switch of {{ $labels.instance }} is on. exeat status says why."
      - alert: ExeatNotReady
        expr: exeat_ready == 0 unless exeat_killed == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lets nothing through. exeat status says why."
      # A counter first appears with its first event, which increase() alone would miss.
      - alert: ExeatAlertRecord
        expr: |-
          increase(exeat_alerts_total[10m]) > 0
          or (exeat_alerts_total unless exeat_alerts_total offset 10m) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} wrote an alert record. Read it in the audit log."
      - alert: ExeatInternalError
        expr: |-
          sum by (instance) (
            increase(exeat_verdicts_total{reason="internal_error"}[10m]) > 0
            or (exeat_verdicts_total{reason="internal_error"}
              unless exeat_verdicts_total{reason="internal_error"} offset 10m) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "A request failed inside {{ $labels.instance }}. Its stderr has the stack; please report it."
      - alert: ExeatFailedLogins
        expr: sum by (instance) (increase(exeat_admin_events_total{operation="authenticate"}[10m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused wrong admin tokens or logins. See exeat audit tail --kind admin."
      - alert: ExeatLogQuotaReached
        expr: sum by (instance) (increase(exeat_admin_events_total{operation="audit quota"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sums a task's records. exeat audit tail --kind admin names the task."
      - alert: ExeatManyRefusals
        expr: sum by (instance) (rate(exeat_verdicts_total{verdict="deny"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses more than once a second. See exeat audit tail --verdict deny."
      - alert: ExeatCredentialUnavailable
        expr: sum by (instance, service) (rate(exeat_verdicts_total{reason="credential_unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot get a secret. The audit log has the cause."
      - alert: ExeatVaultDown
        expr: exeat_vault_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds Vault sealed or unreachable, or is refused its login."
      - alert: ExeatRevocationsStuck
        expr: exeat_revocations_pending > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not revoked the secrets of ended tasks, which may still be good."
      - alert: ExeatApprovalsWaiting
        expr: exeat_approvals_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests wait for people at {{ $labels.instance }}. See exeat approvals list."
      - alert: ExeatReloadFailed
        expr: |-
          increase(exeat_admin_events_total{operation="reload", outcome="failed"}[10m]) > 0
          or (exeat_admin_events_total{operation="reload", outcome="failed"}
            unless exeat_admin_events_total{operation="reload", outcome="failed"} offset 10m) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a reload, and keeps its old policies."
      - alert: ExeatCertificateExpiring
        expr: exeat_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.instance }} ends within a week."
