# For `promtool test rules`: each alert fires for a consumer with its trouble, and none
# for the healthy ones.
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'onceflow_ready{consumer="healthy",instance="a"}', values: 1x30}
      - {series: 'onceflow_ready{consumer="healthy",instance="b"}', values: 0x30}
      - {series: 'onceflow_stats_up{consumer="healthy"}', values: 1x30}
      - {series: 'onceflow_backlog_messages{consumer="healthy"}', values: 90000-1000x30}
      - {series: 'onceflow_unsettled_messages{consumer="healthy"}', values: 50x30}
      - {series: 'onceflow_outbox_age_seconds{consumer="healthy"}', values: 0x30}
      - {series: 'onceflow_dead_letters{consumer="healthy"}', values: 0x30}
      - {series: 'onceflow_deliveries_total{consumer="healthy",outcome="done"}', values: 0+1000x30}
      - {series: 'onceflow_deliveries_total{consumer="healthy",outcome="retry"}', values: 0+5x30}
      - {series: 'onceflow_commit_duration_seconds_bucket{consumer="healthy",le="0.1"}', values: 0+9x30}
      - {series: 'onceflow_commit_duration_seconds_bucket{consumer="healthy",le="+Inf"}', values: 0+9x30}

      - {series: 'onceflow_backlog_messages{consumer="erasing"}', values: 90000-1000x30}
      - {series: 'onceflow_unsettled_messages{consumer="erasing"}', values: 50x30}
      - {series: 'onceflow_deliveries_total{consumer="erasing",outcome="done"}', values: 7x30}
      - {series: 'onceflow_deliveries_total{consumer="erasing",outcome="erased"}', values: 0+1000x30}

      - {series: 'onceflow_ready{consumer="down"}', values: 0x30}
      - {series: 'onceflow_stats_up{consumer="down"}', values: 0x30}

      - {series: 'onceflow_backlog_messages{consumer="sick"}', values: 20000+100x30}
      - {series: 'onceflow_unsettled_messages{consumer="sick"}', values: 50x30}
      - {series: 'onceflow_outbox_age_seconds{consumer="sick"}', values: 0+60x30}
      - {series: 'onceflow_dead_letters{consumer="sick"}', values: 3x30}
      - {series: 'onceflow_deliveries_total{consumer="sick",outcome="done"}', values: 7x30}
      - {series: 'onceflow_deliveries_total{consumer="sick",outcome="retry"}', values: 0+5x30}
      - {series: 'onceflow_commit_duration_seconds_bucket{consumer="sick",le="1"}', values: 0x30}
      - {series: 'onceflow_commit_duration_seconds_bucket{consumer="sick",le="5"}', values: 0+9x30}
      - {series: 'onceflow_commit_duration_seconds_bucket{consumer="sick",le="+Inf"}', values: 0+9x30}

      - {series: 'onceflow_store_rolled_back{consumer="healthy"}', values: 0x30}
      - {series: 'onceflow_store_mended_timestamp_seconds{consumer="healthy"}', values: 0x30}
      - {series: 'onceflow_store_rolled_back{consumer="restored"}', values: 1x30}
      - {series: 'onceflow_store_mended_timestamp_seconds{consumer="healed"}', values: 600x30}
      - {series: 'onceflow_stuck_handlers{consumer="healthy"}', values: 0x30}
      - {series: 'onceflow_abandoned_handlers{consumer="healthy"}', values: 0x30}
      - {series: 'onceflow_open_breakers{consumer="healthy"}', values: 0x30}
      - {series: 'onceflow_stuck_handlers{consumer="hung"}', values: 2x30}
      - {series: 'onceflow_abandoned_handlers{consumer="hung"}', values: 0x30}
      - {series: 'onceflow_open_breakers{consumer="hung"}', values: 1x30}

      - {series: 'onceflow_producer_backlog_age_seconds{producer="healthy"}', values: 0.01x30}
      - {series: 'onceflow_partition_oldest_age_seconds{consumer="healthy",partition="0"}', values: 1x30}
      - {series: 'onceflow_partition_oldest_age_seconds{consumer="hung",partition="3"}', values: 0+60x30}
      - {series: 'onceflow_producer_relaying{producer="healthy"}', values: 1x30}
      - {series: 'onceflow_producer_stats_up{producer="healthy"}', values: 1x30}
      - {series: 'onceflow_producer_store_rolled_back_timestamp_seconds{producer="healthy"}', values: 0x30}
      - {series: 'onceflow_producer_backlog_age_seconds{producer="stuck"}', values: 0+60x30}
      - {series: 'onceflow_producer_relaying{producer="down"}', values: 0x30}
      - {series: 'onceflow_producer_stats_up{producer="blind"}', values: 0x30}
      - {series: 'onceflow_producer_store_rolled_back_timestamp_seconds{producer="restored"}', values: 600x30}
    promql_expr_test:
      - expr: count by (alertname, consumer, producer) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OnceflowNoWorkerReady",consumer="down"}', value: 1}
          - {labels: '{alertname="OnceflowStatsUnreadable",consumer="down"}', value: 1}
          - {labels: '{alertname="OnceflowHandlerStuck",consumer="hung"}', value: 1}
          - {labels: '{alertname="OnceflowBreakerOpen",consumer="hung"}', value: 1}
          - {labels: '{alertname="OnceflowPartitionBehind",consumer="hung"}', value: 1}
          - {labels: '{alertname="OnceflowStoreRolledBack",consumer="restored"}', value: 1}
          - {labels: '{alertname="OnceflowStoreMended",consumer="healed"}', value: 1}
          - {labels: '{alertname="OnceflowStalled",consumer="sick"}', value: 1}
          - {labels: '{alertname="OnceflowOutboxOverdue",consumer="sick"}', value: 1}
          - {labels: '{alertname="OnceflowDeadLetters",consumer="sick"}', value: 1}
          - {labels: '{alertname="OnceflowHandlerFailing",consumer="sick"}', value: 1}
          - {labels: '{alertname="OnceflowBacklogGrowing",consumer="sick"}', value: 1}
          - {labels: '{alertname="OnceflowSlowCommits",consumer="sick"}', value: 1}
          - {labels: '{alertname="OnceflowProducerBacklog",producer="stuck"}', value: 1}
          - {labels: '{alertname="OnceflowProducerDown",producer="down"}', value: 1}
          - {labels: '{alertname="OnceflowProducerDown",producer="blind"}', value: 1}
          - {labels: '{alertname="OnceflowProducerStoreRolledBack",producer="restored"}', value: 1}
