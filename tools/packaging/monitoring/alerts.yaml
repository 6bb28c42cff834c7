# Prometheus alert rules for the metrics of `postern daemon --metrics`. Add this file to rule_files.
groups:
  - name: postern
    rules:
      # Set the job to the name of your scrape job.
      - alert: PosternDown
        expr: up{job="postern"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer."
          description: Sandboxes stay guarded, but their look-ups fail. See systemctl status postern.

      - alert: PosternLogFailing
        expr: postern_log_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The event log on {{ $labels.instance }} cannot be written."
          description: Events past 4 MiB are lost. Make room in /var/log/postern.

      - alert: PosternEventsLost
        expr: increase(postern_events_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Denials on {{ $labels.instance }} came too fast to be logged."
          description: They were still counted. The lost notices of postern tail name the sandbox.

      - alert: PosternReloadFailed
        expr: increase(postern_reloads_total{result="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A policy on {{ $labels.instance }} could not be reloaded."
          description: The last one still holds. The reload-failed notice of postern tail says why.

      - alert: PosternLookupsFailing
        expr: >-
          rate(postern_dns_failures_total[5m]) / rate(postern_dns_latency_seconds_count[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the look-ups on {{ $labels.instance }} fail."
          description: Check the upstream resolver.

      - alert: PosternLookupsDropped
        expr: rate(postern_dns_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Look-ups on {{ $labels.instance }} come too fast, and are dropped."
          description: The lookups-dropped notices of postern tail name the sandbox.

      - alert: PosternResolverRestarting
        expr: increase(postern_resolver_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The resolver process on {{ $labels.instance }} keeps ending."
          description: The resolver-restarted notice of postern tail says why.

      - alert: PosternAddressTableFilling
        expr: postern_learned_addresses / postern_learned_addresses_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The table of learned addresses on {{ $labels.instance }} is over 90% full."
          description: See postern_sandbox_learned_addresses for the sandboxes that fill it.

      - alert: PosternSandboxDeniedOften
        expr: rate(postern_sandbox_denials_total{verdict="deny"}[5m]) > 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.sandbox }} on {{ $labels.instance }} is denied more than once a second."
          description: Its policy lacks a rule, or it is probing. postern report lists the denials.
