# Example Prometheus rules for onceflow. Add the file to rule_files, and fit
# the thresholds to your traffic. docs/telemetry.md describes the metrics.
#
# Every worker reports the gauges of the whole consumer, hence max and not sum. When all
# workers are gone, so are their series: alert on Prometheus's own `up` as well.
groups:
  - name: onceflow
    rules:
      - alert: OnceflowNoWorkerReady
        expr: max by (consumer) (onceflow_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.consumer }} is ready"
          description: "Messages wait in the stream. The workers' logs say whether NATS or the store is away."

      - alert: OnceflowStalled
        expr: |
          max by (consumer) (onceflow_backlog_messages + onceflow_unsettled_messages) > 0
          and sum by (consumer) (rate(onceflow_deliveries_total{outcome=~"done|duplicate|dead|erased"}[5m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} has messages and settles none"
          description: "`onceflow status` says what is stalling it."

      - alert: OnceflowOutboxOverdue
        expr: max by (consumer) (onceflow_outbox_age_seconds) > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} cannot publish what it has emitted"
          description: "The messages are kept in the outbox. Usually no stream takes their subject, or the stream is full."

      - alert: OnceflowDeadLetters
        expr: max by (consumer) (onceflow_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} has {{ $value }} dead letters"
          description: "See `onceflow dead list {{ $labels.consumer }}`, then redrive or discard them."

      - alert: OnceflowHandlerFailing
        expr: |
          sum by (consumer) (rate(onceflow_deliveries_total{outcome="retry"}[5m]))
          / sum by (consumer) (rate(onceflow_deliveries_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the deliveries to {{ $labels.consumer }} fail"
          description: "They become dead letters after their last attempt. The workers' logs have the errors."

      - alert: OnceflowBacklogGrowing
        expr: |
          max by (consumer) (onceflow_backlog_messages) > 10000
          and max by (consumer) (deriv(onceflow_backlog_messages[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} is falling behind"
          description: "If the handler's time dominates, add workers or raise Concurrency; otherwise look at the store."

      - alert: OnceflowMessagesLost
        expr: max by (consumer) (delta(onceflow_lost_messages[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The stream of {{ $labels.consumer }} has lost messages before they were handled"
          description: "Raise its limits, and have the producer send them again. See `onceflow status {{ $labels.consumer }}`."

      - alert: OnceflowHandlerStuck
        expr: max by (consumer) (onceflow_stuck_handlers + onceflow_abandoned_handlers) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Handlers of {{ $labels.consumer }} do not return"
          description: "`onceflow status {{ $labels.consumer }}` names their keys, messages and workers."

      - alert: OnceflowBreakerOpen
        expr: max by (consumer) (onceflow_open_breakers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A service that {{ $labels.consumer }} calls seems to be down"
          description: "Its messages wait, and use no attempts. `onceflow status {{ $labels.consumer }}` shows the error."

      - alert: OnceflowPartitionBehind
        expr: max by (consumer, partition) (onceflow_partition_oldest_age_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.consumer }} has an old message"
          description: "`onceflow status {{ $labels.consumer }}` names its owner, and any key that is held up."

      - alert: OnceflowStoreRolledBack
        expr: max by (consumer) (onceflow_store_rolled_back) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.consumer }} has gone back in time"
          description: "Nothing is handled. `onceflow status {{ $labels.consumer }}` says how much is lost, and how to mend it."

      - alert: OnceflowStoreMended
        expr: time() - max by (consumer) (onceflow_store_mended_timestamp_seconds > 0) < 3600
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.consumer }} went back in time, and has been mended"
          description: "If no backup was restored, find out why the store lost its last writes."

      - alert: OnceflowSlowCommits
        expr: histogram_quantile(0.99, sum by (consumer, le) (rate(onceflow_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits of {{ $labels.consumer }} take over a second"
          description: "The store is overloaded, or waits for its disk or its replicas."

      - alert: OnceflowStatsUnreadable
        expr: max by (consumer) (onceflow_stats_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No worker can read the stats of {{ $labels.consumer }}"
          description: "Until one can, the alerts on backlog, outbox and dead letters cannot fire."

      - alert: OnceflowProducerBacklog
        expr: max by (producer) (onceflow_producer_backlog_age_seconds) > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Producer {{ $labels.producer }} does not publish what has been committed"
          description: "The messages are kept in the store. `onceflow status {{ $labels.producer }}` says why."

      - alert: OnceflowProducerDown
        expr: max by (producer) (onceflow_producer_relaying) == 0 or max by (producer) (onceflow_producer_stats_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process relays for producer {{ $labels.producer }}, or none can read its store"
          description: "Its messages and the ticks of its schedules wait. The processes' logs say whether NATS or the store is away."

      - alert: OnceflowProducerStoreRolledBack
        expr: time() - max by (producer) (onceflow_producer_store_rolled_back_timestamp_seconds > 0) < 3600
        labels: {severity: critical}
        annotations:
          summary: "The store of producer {{ $labels.producer }} has gone back in time"
          description: "Messages may have been published whose rows or results are gone. Compare the streams with your rows."
