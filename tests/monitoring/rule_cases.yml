# For `promtool test rules`.
rule_files: [../../deploy/monitoring/rules.yml]
evaluation_interval: 30s

tests:
  - name: success under 99% for 5 minutes
    interval: 30s
    input_series:
      - {series: 'up{job="reach-router", instance="r"}', values: 1x60}
      # 2% fail from minute 10.
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="bad", code="OK"}', values: 0+1000x20 20980+980x39}
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="bad", code="TIMEOUT"}', values: 0x20 20+20x39}
      # 0.5% fail.
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="fair", code="OK"}', values: 0+199x60}
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="fair", code="TIMEOUT"}', values: 0+1x60}
      # Rejections are answers.
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="strict", code="REJECTED"}', values: 0+100x60}
      # All fail, for one minute only.
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="blip", code="OK"}', values: 0+1000x20 20000 20000+1000x38}
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="blip", code="NO_INSTANCE"}', values: _x21 1000 2000x38}
    alert_rule_test:
      - {alertname: ReachSuccessLow, eval_time: 15m30s}
      - {alertname: ReachSuccessLow, eval_time: 16m30s}
      - alertname: ReachSuccessLow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: P1, tenant: t, capability: bad}
            exp_annotations:
              summary: 2% of the calls to bad fail.
              description: >-
                Open a failing trace in the console or with `reach trace ID`: it marks the hop at fault.
                If this began with a release, run `reach rollout abort` or `reach policy undo`.

  - name: the first failures of a quiet capability
    interval: 30s
    input_series:
      - {series: 'up{job="reach-router", instance="r"}', values: 1x60}
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="quiet", code="AGENT_ERROR"}', values: _x10 1x50}
      # The same, but later calls succeed.
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="mended", code="AGENT_ERROR"}', values: _x10 1x50}
      - {series: 'reach_calls_total{job="reach-router", instance="r", tenant="t", capability="mended", code="OK"}', values: _x12 1+1x48}
      # A router that has just started, on a new address.
      - {series: 'up{job="reach-router", instance="new"}', values: _x10 1x50}
      - {series: 'process_start_time_seconds{job="reach-router", instance="new"}', values: _x10 290x50}
      - {series: 'reach_calls_total{job="reach-router", instance="new", tenant="t", capability="early", code="TIMEOUT"}', values: _x10 1x50}
      # Old failures, on a router that Prometheus has only now begun to scrape.
      - {series: 'up{job="reach-router", instance="old"}', values: 0x9 1x50}
      - {series: 'process_start_time_seconds{job="reach-router", instance="old"}', values: _x10 0x50}
      - {series: 'reach_calls_total{job="reach-router", instance="old", tenant="t", capability="past", code="TIMEOUT"}', values: _x10 9x50}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachSuccessLow"}', eval_time: 9m}
      - expr: count by (capability) (ALERTS{alertstate="firing", alertname="ReachSuccessLow"})
        eval_time: 15m
        exp_samples: [{labels: '{capability="quiet"}', value: 1}, {labels: '{capability="early"}', value: 1}]

  - name: latency 3 times its baseline
    interval: 1m
    input_series:
      - {series: 'reach_call_seconds_count{tenant="t", capability="slow", kind="agent"}', values: 0+60x60}
      - {series: 'reach_call_seconds_sum{tenant="t", capability="slow", kind="agent"}', values: 0+6x40 264+24x19}
      # Only twice as slow.
      - {series: 'reach_call_seconds_count{tenant="t", capability="fair", kind="agent"}', values: 0+60x60}
      - {series: 'reach_call_seconds_sum{tenant="t", capability="fair", kind="agent"}', values: 0+6x40 252+12x19}
      # From 1 ms to 10 ms.
      - {series: 'reach_call_seconds_count{tenant="t", capability="tiny", kind="agent"}', values: 0+1000x60}
      - {series: 'reach_call_seconds_sum{tenant="t", capability="tiny", kind="agent"}', values: 0+1x40 50+10x19}
      # Too few calls to tell.
      - {series: 'reach_call_seconds_count{tenant="t", capability="rare", kind="agent"}', values: 0+1x60}
      - {series: 'reach_call_seconds_sum{tenant="t", capability="rare", kind="agent"}', values: 0+1x40 50+10x19}
      # People take their time.
      - {series: 'reach_call_seconds_count{tenant="t", capability="review", kind="human"}', values: 0+60x60}
      - {series: 'reach_call_seconds_sum{tenant="t", capability="review", kind="human"}', values: 0+6x40 264+24x19}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachLatencyHigh"}', eval_time: 45m}
    alert_rule_test:
      - alertname: ReachLatencyHigh
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: P2, tenant: t, capability: slow}
            exp_annotations:
              summary: Calls to slow take 400ms, 3 times the usual or more.
              description: >-
                `reach top` shows what each call in flight waits for. If that is a limit, add instances or raise the limit.
                For calls in PROCESSING, `reach trace ID` shows the slow hop.
              slow_seconds: "0.400"

  - name: an instance gone without draining, told once for all routers
    interval: 1m
    input_series:
      - {series: 'reach_lapse_age_seconds{instance="r1", tenant="t", agent="a"}', values: _x5 5+60x15}
      - {series: 'reach_lapse_age_seconds{instance="r2", tenant="t", agent="a"}', values: _x5 6+60x15}
      - {series: 'reach_table_changes_total{instance="r1", cause="drained"}', values: 0+1x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachInstanceLost"}', eval_time: 4m}
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachInstanceLost"}', eval_time: 16m}
      - expr: count by (severity, agent) (ALERTS{alertstate="firing", alertname="ReachInstanceLost"})
        eval_time: 5m
        exp_samples: [{labels: '{severity="P2", agent="a"}', value: 1}]

  - name: many leases lost at once
    interval: 1m
    input_series:
      - {series: 'reach_instances_lapsed{instance="r"}', values: 1x4 8x4 0x4}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachLeasesLost"}', eval_time: 4m}
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachLeasesLost"}', eval_time: 11m}
      - expr: count by (severity) (ALERTS{alertstate="firing", alertname="ReachLeasesLost"})
        eval_time: 7m
        exp_samples: [{labels: '{severity="P2"}', value: 1}]

  - name: an instance that answers no patrol
    interval: 1m
    input_series:
      - {series: 'reach_patrol_up{instance="p1", agent="frozen"}', values: 1 1 0x8}
      - {series: 'reach_patrol_up{instance="p1", agent="hiccup"}', values: 1 1 0 1x7}
      - {series: 'reach_patrol_up{instance="p1", agent="seen"}', values: 0x10}
      - {series: 'reach_patrol_up{instance="p2", agent="seen"}', values: 1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachInstanceSilent"}', eval_time: 3m}
      - expr: count by (agent) (ALERTS{alertstate="firing", alertname="ReachInstanceSilent"})
        eval_time: 5m
        exp_samples: [{labels: '{agent="frozen"}', value: 1}]

  - name: an open breaker
    interval: 1m
    input_series:
      - {series: 'reach_breaker_open{instance="r1", capability="open"}', values: 0x4 1x4 0x6}
      - {series: 'reach_breaker_open{instance="r2", capability="open"}', values: 0x4 1x4 0x6}
      - {series: 'reach_breaker_open{instance="r1", capability="closed"}', values: 0x16}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachBreakerOpen"}', eval_time: 4m}
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachBreakerOpen"}', eval_time: 13m}
      - expr: count by (capability) (ALERTS{alertstate="firing", alertname="ReachBreakerOpen"})
        eval_time: 7m
        exp_samples: [{labels: '{capability="open"}', value: 1}]

  - name: a reverted rollout
    interval: 1m
    input_series:
      - {series: 'reach_rollout_state_seconds{capability="bad", state="reverted"}', values: _x3 0+60x15}
      - {series: 'reach_rollout_state_seconds{capability="good", state="promoted"}', values: 0+60x18}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachRolloutReverted"}', eval_time: 2m}
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachRolloutReverted"}', eval_time: 14m}
      - expr: count by (capability) (ALERTS{alertstate="firing", alertname="ReachRolloutReverted"})
        eval_time: 3m
        exp_samples: [{labels: '{capability="bad"}', value: 1}]

  - name: a stale watch, and one that keeps stalling
    interval: 1m
    input_series:
      - {series: 'reach_etcd_silence_seconds{instance="cut"}', values: 0.2x4 30+60x5}
      - {series: 'reach_etcd_silence_seconds{instance="hiccup"}', values: 0.2 15 0.2x8}
      - {series: 'reach_etcd_stalls_total{instance="stalling"}', values: 0x4 10+10x5}
      - {series: 'reach_etcd_stalls_total{instance="once"}', values: 0x4 1x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachWatchStale"}', eval_time: 2m}
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachWatchStale"}', eval_time: 4m}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="ReachWatchStale"})
        eval_time: 7m
        exp_samples: [{labels: '{instance="cut"}', value: 1}, {labels: '{instance="stalling"}', value: 1}]

  - name: etcd restored from an older state
    interval: 1m
    input_series:
      - {series: 'reach_etcd_diverged{instance="a"}', values: 0 0 1 1 0}
      - {series: 'reach_etcd_diverged{instance="b"}', values: 0 0 1 1 0}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachEtcdDiverged"}', eval_time: 1m}
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachEtcdDiverged"}', eval_time: 4m}
      - expr: count by (severity) (ALERTS{alertstate="firing", alertname="ReachEtcdDiverged"})
        eval_time: 2m
        exp_samples: [{labels: '{severity="P1"}', value: 1}]

  - name: no governor
    interval: 1m
    input_series:
      - {series: 'reach_governor_linked{instance="cut"}', values: 1 0x5}
      - {series: 'reach_governor_linked{instance="moved"}', values: 1 0 1x4}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachGovernorUnreached"}', eval_time: 2m}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="ReachGovernorUnreached"})
        eval_time: 4m
        exp_samples: [{labels: '{instance="cut"}', value: 1}]

  - name: no ledger, where one is meant to run
    interval: 1m
    input_series:
      - {series: 'reach_ledger_linked{instance="r"}', values: 0x10}
      - {series: 'up{job="reach-ledger", instance="l"}', values: _x5 0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachLedgerUnreached"}', eval_time: 4m}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="ReachLedgerUnreached"})
        eval_time: 8m
        exp_samples: [{labels: '{instance="r"}', value: 1}]

  - name: tasks that the ledger gives up
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="reach-ledger", instance="old"}', values: -9000x30}
      - {series: 'reach_tasks_given_up_total{job="reach-ledger", instance="old", tenant="t", cause="expired"}', values: 7x5 8x25}
      - {series: 'reach_tasks_given_up_total{job="reach-ledger", instance="old", tenant="t", cause="undecided"}', values: 3x30}
      - {series: 'process_start_time_seconds{job="reach-ledger", instance="new"}', values: _x6 350x24}
      - {series: 'reach_tasks_given_up_total{job="reach-ledger", instance="new", tenant="t", cause="restored"}', values: _x6 40x24}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="ReachTasksGivenUp"}', eval_time: 4m}
      - expr: count by (cause) (ALERTS{alertstate="firing", alertname="ReachTasksGivenUp"})
        eval_time: 8m
        exp_samples: [{labels: '{cause="expired"}', value: 1}, {labels: '{cause="restored"}', value: 1}]
      - {expr: 'ALERTS{alertname="ReachTasksGivenUp"}', eval_time: 20m}

  - name: a service that cannot be scraped
    interval: 1m
    input_series:
      - {series: 'up{job="reach-router", instance="dead"}', values: 1 0x5}
      - {series: 'up{job="reach-router", instance="restarted"}', values: 1 0 1x4}
      - {series: 'up{job="other", instance="other"}', values: 0x6}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachServiceDown"}', eval_time: 2m}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="ReachServiceDown"})
        eval_time: 4m
        exp_samples: [{labels: '{instance="dead"}', value: 1}]

  - name: a token that patrol cannot use
    interval: 1m
    input_series:
      - {series: 'reach_patrol_round_ok{token="1", tenant="t"}', values: 1 0 1x4}
      - {series: 'reach_patrol_round_ok{token="2", tenant="u"}', values: 1 0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachPatrolBlind"}', eval_time: 2m}
      - expr: count by (token) (ALERTS{alertstate="firing", alertname="ReachPatrolBlind"})
        eval_time: 4m
        exp_samples: [{labels: '{token="2"}', value: 1}]

  - name: an observer that is up, but takes no events
    interval: 1m
    input_series:
      - {series: 'reach_observer_linked{instance="r"}', values: 0x9 1 0x9}
      # At first, none is deployed.
      - {series: 'up{job="reach-observer", instance="o"}', values: _x10 1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="ReachObserverUnreached"}', eval_time: 9m}
      - {expr: 'ALERTS{alertstate="firing", alertname="ReachObserverUnreached"}', eval_time: 12m}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="ReachObserverUnreached"})
        eval_time: 14m
        exp_samples: [{labels: '{instance="r"}', value: 1}]
