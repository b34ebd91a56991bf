# For promtool test rules. In each case the instances a… fire, and the others stay quiet.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="exeat",instance="a"}', values: 0x30}
      - {series: 'up{job="exeat",instance="b"}', values: 1x30}
      - {series: 'up{job="other",instance="c"}', values: 0x30}
    alert_rule_test:
      - alertname: ExeatDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: exeat}
            exp_annotations: {summary: "a does not answer, so its sandboxes may have no way out."}
  - interval: 1m
    input_series:
      - {series: 'exeat_killed{instance="a"}', values: 1x30}
      - {series: 'exeat_killed{instance="b"}', values: 0x30}
    alert_rule_test:
      - alertname: ExeatKilled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The kill switch of a is on. exeat status says why."}
  - interval: 1m
    input_series:
      - {series: 'exeat_ready{instance="a"}', values: 0x30}
      - {series: 'exeat_ready{instance="b"}', values: 0x30}
      - {series: 'exeat_killed{instance="b"}', values: 1x30}
      - {series: 'exeat_ready{instance="c"}', values: 1x18 0 0}
    alert_rule_test:
      - alertname: ExeatNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a lets nothing through. exeat status says why."}
  - interval: 1m
    input_series:
      - {series: 'exeat_alerts_total{instance="a"}', values: _x15 1x15}
      - {series: 'exeat_alerts_total{instance="b"}', values: 3x30}
      - {series: 'exeat_alerts_total{instance="a2"}', values: 3x15 4x15}
    alert_rule_test:
      - alertname: ExeatAlertRecord
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a wrote an alert record. Read it in the audit log."}
          - exp_labels: {severity: critical, instance: a2}
            exp_annotations: {summary: "a2 wrote an alert record. Read it in the audit log."}
  - interval: 1m
    input_series:
      - {series: 'exeat_verdicts_total{instance="a",verdict="deny"}', values: 0+120x30}
      - {series: 'exeat_verdicts_total{instance="b",verdict="deny"}', values: 0+6x30}
      - {series: 'exeat_verdicts_total{instance="b",verdict="allow"}', values: 0+600x30}
    alert_rule_test:
      - alertname: ExeatManyRefusals
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refuses more than once a second. See exeat audit tail --verdict deny."}
  - interval: 1m
    input_series:
      - {series: 'exeat_verdicts_total{instance="a",service="api",reason="credential_unavailable"}', values: 0+1x30}
      - {series: 'exeat_verdicts_total{instance="b",service="api",reason="credential_unavailable"}', values: 4x30}
    alert_rule_test:
      - alertname: ExeatCredentialUnavailable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, service: api}
            exp_annotations: {summary: "a cannot get a secret. The audit log has the cause."}
  - interval: 1m
    input_series:
      - {series: 'exeat_vault_up{instance="a"}', values: 0x30}
      - {series: 'exeat_vault_up{instance="b"}', values: 1x30}
    alert_rule_test:
      - alertname: ExeatVaultDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a finds Vault sealed or unreachable, or is refused its login."}
  - interval: 1m
    input_series:
      - {series: 'exeat_revocations_pending{instance="a"}', values: 2x30}
      - {series: 'exeat_revocations_pending{instance="b"}', values: 0x17 2x10}
    alert_rule_test:
      - alertname: ExeatRevocationsStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has not revoked the secrets of ended tasks, which may still be good."}
  - interval: 1m
    input_series:
      - {series: 'exeat_approvals_waiting{instance="a"}', values: 1x30}
      - {series: 'exeat_approvals_waiting{instance="b"}', values: 0x17 1x10}
    alert_rule_test:
      - alertname: ExeatApprovalsWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Requests wait for people at a. See exeat approvals list."}
  - interval: 1m
    input_series:
      - {series: 'exeat_admin_events_total{instance="a",operation="reload",outcome="failed"}', values: _x15 1x15}
      - {series: 'exeat_admin_events_total{instance="b",operation="reload",outcome="ok"}', values: 0+1x30}
    alert_rule_test:
      - alertname: ExeatReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, operation: reload, outcome: failed}
            exp_annotations: {summary: "a refused a reload, and keeps its old policies."}
  - interval: 1m
    input_series:
      - {series: 'exeat_certificate_expiry_timestamp_seconds{instance="a",certificate="ca"}', values: 86400x30}
      - {series: 'exeat_certificate_expiry_timestamp_seconds{instance="b",certificate="ca"}', values: 864000x30}
    alert_rule_test:
      - alertname: ExeatCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, certificate: ca}
            exp_annotations: {summary: "A certificate of a ends within a week."}
  - interval: 1m
    input_series:
      - {series: 'exeat_verdicts_total{instance="a",reason="internal_error"}', values: 0x15 1x15}
      - {series: 'exeat_verdicts_total{instance="a2",reason="internal_error",service="api"}', values: _x15 1x15}
      - {series: 'exeat_verdicts_total{instance="b",reason="internal_error"}', values: 3x30}
      - {series: 'exeat_verdicts_total{instance="c",reason="internal_error"}', values: _x15 0x15}
      - {series: 'exeat_verdicts_total{instance="d",reason="host_not_allowed"}', values: 0+1x30}
    alert_rule_test:
      - alertname: ExeatInternalError
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A request failed inside a. Its stderr has the stack; please report it."}
          - exp_labels: {severity: warning, instance: a2}
            exp_annotations: {summary: "A request failed inside a2. Its stderr has the stack; please report it."}
  - interval: 1m
    input_series:
      - {series: 'exeat_admin_events_total{instance="a",operation="authenticate"}', values: 0x15 5x15}
      - {series: 'exeat_admin_events_total{instance="b",operation="authenticate"}', values: 0x15 1x15}
      - {series: 'exeat_admin_events_total{instance="c",operation="authenticate"}', values: 9x30}
    alert_rule_test:
      - alertname: ExeatFailedLogins
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refused wrong admin tokens or logins. See exeat audit tail --kind admin."}
  - interval: 1m
    input_series:
      - {series: 'exeat_admin_events_total{instance="a",operation="audit quota"}', values: 0x15 1x15}
      - {series: 'exeat_admin_events_total{instance="b",operation="audit quota"}', values: 1x30}
    alert_rule_test:
      - alertname: ExeatLogQuotaReached
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a sums a task's records. exeat audit tail --kind admin names the task."}
