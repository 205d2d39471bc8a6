# Example Prometheus rules for `observatory watch`, scraped as the job `observatory`.
# Metrics name only a kind of sandbox. The events on standard output name the sandbox and the call.
# Only a risky act pages: route `severity: critical` to a pager, and the rest to a ticket or nowhere.
groups:
  - name: observatory
    rules:
      # The second half catches a series whose first sample is already above 0.
      - alert: SandboxDidSomethingRisky
        expr: >
          increase(observatory_new_items_total{risky="true"}[10m]) > 0
          or (observatory_new_items_total{risky="true"} > 0 unless observatory_new_items_total offset 10m)
        labels:
          severity: critical
        annotations:
          summary: "A sandbox of {{ $labels.runtime }} {{ $labels.kind }} tried {{ $labels.interface }}"
          description: "The `new` event with `risky` on {{ $labels.instance }} names the process."

      - alert: SandboxCanTakeOverItsHost
        expr: observatory_sandboxes_with_risk{risk=~"privileged|runtime_socket"} > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} sandboxes on {{ $labels.instance }} have the risk {{ $labels.risk }}"
          description: "`observatory exposure --all` names them."

      - alert: SandboxKilledBySeccomp
        expr: >
          increase(observatory_kills_total[10m]) > 0
          or (observatory_kills_total > 0 unless observatory_kills_total offset 10m)
        labels:
          severity: warning
        annotations:
          summary: "Seccomp killed a thread of {{ $labels.runtime }} {{ $labels.kind }}"
          description: "Look for `killed` events on {{ $labels.instance }}."

      - alert: ObservatoryMissedSomething
        expr: increase(observatory_gaps_total[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: "observatory on {{ $labels.instance }} has a gap: {{ $labels.cause }}"

      - alert: ObservatoryIsNotRecording
        expr: observatory_recording_paused == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "observatory on {{ $labels.instance }} cannot write its recordings; check the disk"

      - alert: ObservatoryIsDown
        expr: up{job="observatory"} == 0 or time() - observatory_last_tick_timestamp_seconds > 120
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Nothing watches the sandboxes on {{ $labels.instance }}"
