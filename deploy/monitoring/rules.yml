# docs/runbooks.md says what to do about each alert.
# tests/monitoring/rule_cases.yml shows when each alert fires and when it does not.
groups:
  - name: reach-calls
    rules:
      # A series starts at its first call's count, which increase() cannot see, so a new one counts in full.
      # It is new only if Prometheus would have seen it a minute ago, or if its router has just started.
      - record: reach:calls:increase1m
        expr: |
          sum by (tenant, capability, code) (
            (
              (reach_calls_total unless reach_calls_total offset 1m)
              and on (job, instance) (up offset 1m == 1 or time() - process_start_time_seconds < 120)
            )
            or increase(reach_calls_total[1m])
          )
      - record: reach:failures:increase1m
        expr: |
          sum by (tenant, capability) (
            reach:calls:increase1m{code=~"AGENT_ERROR|BREAKER_OPEN|DEGRADED|EXPIRED|LOOP|NO_INSTANCE|OUTCOME_UNKNOWN|OVERLOADED|TIMEOUT|UNAVAILABLE"}
          )
      # Over 5 minutes, or over 30 for a capability that had no call in those.
      - record: reach:failures:ratio
        expr: |
          sum_over_time(reach:failures:increase1m[5m])
            / (sum by (tenant, capability) (sum_over_time(reach:calls:increase1m[5m])) > 0)
          or
          sum_over_time(reach:failures:increase1m[30m])
            / (sum by (tenant, capability) (sum_over_time(reach:calls:increase1m[30m])) > 0)

      # The second part clears the alert for a busy capability once its last minute shows that it has recovered.
      - alert: ReachSuccessLow
        expr: |
          reach:failures:ratio > 0.01
          unless (reach:failures:increase1m + 3) / sum by (tenant, capability) (reach:calls:increase1m) <= 0.01
        for: 5m
        labels: {severity: P1}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the calls to {{ or $labels.capability "unmatched names" }} fail.'
          description: >-
            Open a failing trace in the console or with `reach trace ID`: it marks the hop at fault.
            If this began with a release, run `reach rollout abort` or `reach policy undo`.

      # The mean is exact, where a quantile could move threefold within the histogram's buckets unseen.
      - record: reach:call_seconds:mean5m
        expr: |
          sum by (tenant, capability) (rate(reach_call_seconds_sum{kind!="human"}[5m]))
            / (sum by (tenant, capability) (rate(reach_call_seconds_count{kind!="human"}[5m])) >= 10 / 300)

      - alert: ReachLatencyHigh
        expr: reach:call_seconds:mean5m > 0.05 and reach:call_seconds:mean5m >= 3 * reach:call_seconds:baseline
        for: 5m
        labels: {severity: P2}
        annotations:
          summary: 'Calls to {{ $labels.capability }} take {{ $value | humanizeDuration }}, 3 times the usual or more.'
          description: >-
            `reach top` shows what each call in flight waits for. If that is a limit, add instances or raise the limit.
            For calls in PROCESSING, `reach trace ID` shows the slow hop.
          # Patrol links to a call that took at least this long.
          slow_seconds: '{{ $value | printf "%.3f" }}'

  - name: reach-baselines
    interval: 2m
    rules:
      - record: reach:call_seconds:baseline
        expr: quantile_over_time(0.5, reach:call_seconds:mean5m[1d] offset 15m)

  - name: reach-fleet
    rules:
      - alert: ReachInstanceLost
        expr: min by (tenant, agent) (reach_lapse_age_seconds) < 600
        labels: {severity: P2}
        annotations:
          summary: 'An instance of {{ $labels.agent }} left without draining.'
          description: >-
            Its heartbeats stopped. Look for a crash, an out-of-memory kill or a network failure. Check with
            `reach agents` that enough instances are left. Stop agents with SIGTERM, or run `reach drain` first.

      - alert: ReachLeasesLost
        expr: max(reach_instances_lapsed) >= 3
        for: 1m
        labels: {severity: P2}
        annotations:
          summary: 'Routers keep {{ $value }} instances whose leases expired.'
          description: Check the registries, etcd, and the network between the agents and the registries.

      - alert: ReachInstanceSilent
        expr: max by (tenant, agent, version, instance_id) (reach_patrol_up) == 0
        for: 2m
        labels: {severity: P2}
        annotations:
          summary: 'Instance {{ $labels.instance_id }} of {{ $labels.agent }} is listed, but does not answer pings.'
          description: >-
            Patrol's log says how it fails. Look for a blocked event loop, a paused process or a firewall.
            Run `reach drain ID`, and restart the instance.

      # A breaker closes and opens again while its agent flaps.
      - alert: ReachBreakerOpen
        expr: max by (tenant, capability, agent, version) (avg_over_time(reach_breaker_open[2m])) > 0.25
        for: 1m
        labels: {severity: P2}
        annotations:
          summary: 'The circuit breaker of {{ $labels.capability }} on {{ $labels.agent }}{{ with $labels.version }} {{ . }}{{ end }} is open.'
          description: >-
            Most calls to it failed, so routers refuse them or use the fallback. Fix the agent, or move
            the split to another version. The breaker closes by itself when a probe succeeds.

      - alert: ReachRolloutReverted
        expr: min by (tenant, capability, version) (reach_rollout_state_seconds{state="reverted"}) < 600
        labels: {severity: P3}
        annotations:
          summary: 'The rollout of {{ $labels.capability }} {{ $labels.version }} was reverted.'
          description: The earlier versions serve all calls again. `reach rollout status` gives the reason.

  - name: reach-control-plane
    rules:
      - alert: ReachWatchStale
        expr: |
          max by (job, instance) (reach_etcd_silence_seconds) > 10
          or max by (job, instance) (increase(reach_etcd_stalls_total[5m])) >= 3
        for: 1m
        labels: {severity: P2}
        annotations:
          summary: '{{ $labels.job }} at {{ $labels.instance }} gets no updates from etcd.'
          description: >-
            Calls continue, but it misses new instances, policy and revoked tokens. If this fires for all services, check
            etcd's quorum. If it fires only for this one, check its network.

      - alert: ReachEtcdDiverged
        expr: count(reach_etcd_diverged == 1)
        labels: {severity: P1}
        annotations:
          summary: etcd came back empty or older.
          description: >-
            Do not restart any service: they hold the newer tokens and policy. Run `reach settle --keep running`,
            or `reach settle --keep stored` if etcd was restored on purpose.

      - alert: ReachGovernorUnreached
        expr: reach_governor_linked == 0
        for: 2m
        labels: {severity: P2}
        annotations:
          summary: 'The router at {{ $labels.instance }} reaches no governor.'
          description: >-
            It uses an equal share of each limit and its own circuit breakers. Rollouts pause while no governor leads.
            Check the governors.

      - alert: ReachLedgerUnreached
        expr: reach_ledger_linked == 0 and on () up{job="reach-ledger"}
        for: 2m
        labels: {severity: P1}
        annotations:
          summary: 'The router at {{ $labels.instance }} reaches no ledger.'
          description: Keyed writes, tasks and approvals fail. A ledger's /readyz says what it waits for, most often its database.

      # A ledger that has just started counts in full: after a restore, it gives up tasks before it is first scraped.
      - alert: ReachTasksGivenUp
        expr: |
          sum by (tenant, cause) (
            (
              (reach_tasks_given_up_total > 0)
              and on (job, instance) (time() - process_start_time_seconds < 600)
            )
            or increase(reach_tasks_given_up_total[10m])
          ) > 0
        labels: {severity: P2}
        annotations:
          summary: 'The ledger has given up tasks of {{ $labels.tenant }}: {{ $labels.cause }}.'
          description: >-
            `reach tasks --state failed` lists them, each with its reason. Fix the cause, and replay those that are still needed.

      # An observer whose disk is full can still be scraped.
      - alert: ReachObserverUnreached
        expr: reach_observer_linked == 0 and on () up{job="reach-observer"}
        for: 2m
        labels: {severity: P2}
        annotations:
          summary: 'No observer accepts the events of the router at {{ $labels.instance }}.'
          description: >-
            Calls continue, but traces and the console miss them, and the oldest events are dropped. The observer's log
            says why: look at its disk, its memory or its ClickHouse.

      - alert: ReachServiceDown
        expr: up{job=~"reach-.+"} == 0
        for: 2m
        labels: {severity: P2}
        annotations:
          summary: '{{ $labels.job }} at {{ $labels.instance }} cannot be scraped.'
          description: Read its log and restart it. Until then, alerts that use its metrics cannot fire.

      - alert: ReachPatrolBlind
        expr: max by (token) (reach_patrol_round_ok) == 0
        for: 2m
        labels: {severity: P2}
        annotations:
          summary: 'Patrol cannot ping with its token number {{ $labels.token }}.'
          description: Its log says why. Check that it reaches a router, and that the token is valid and has the viewer role.
