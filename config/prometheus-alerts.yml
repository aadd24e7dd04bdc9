# Alert rules for streamshard. List this file under `rule_files` in prometheus.yml.
# They take one scrape job to be one app. The thresholds are starting points.
groups:
  - name: streamshard
    rules:
      - alert: StreamshardHasNoRegion
        expr: >-
          count by (job) (present_over_time(streamshard_ready[1h]))
          unless count by (job) (streamshard_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No region of {{ $labels.job }} answers.
          description: Messages wait in Kafka. Look at the processes and their last logs.

      - alert: StreamshardRegionIsStuck
        expr: time() - streamshard_report_timestamp_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The loop of {{ $labels.region }} has stopped turning.
          description: A plain operation is probably blocking. The region's log names it.

      - alert: StreamshardRegionIsNotReady
        expr: streamshard_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some shards of {{ $labels.region }} do not run.
          description: The command `streamshard status` says what each one waits for.

      - alert: StreamshardRestoreIsStalled
        expr: streamshard_restore_remaining > 0 and delta(streamshard_restore_remaining[5m]) >= 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The restore of shard {{ $labels.shard }} on {{ $labels.region }} makes no progress.
          description: Check the region's disk, and its connection to Kafka.

      - alert: StreamshardShardsKeepFailing
        expr: increase(streamshard_shard_failures_total[15m]) > 3
        labels: {severity: critical}
        annotations:
          summary: Shards on {{ $labels.region }} keep failing.
          description: The region's log gives the cause. A full disk is the usual one.

      - alert: StreamshardLagIsGrowing
        expr: >-
          sum by (job) (streamshard_lag) > 10000
          and sum by (job) (deriv(streamshard_lag[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Input to {{ $labels.job }} comes faster than it is processed.
          description: Add regions, up to the number of shards. If one shard lags, look for a hot key.

      - alert: StreamshardCommitsAreSlow
        expr: histogram_quantile(0.99, rate(streamshard_commit_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits of {{ $labels.region }} take over a second.
          description: Every call waits for a commit. Check the brokers, and the region's CPU.

      - alert: StreamshardCommitsKeepAborting
        expr: increase(streamshard_aborts_total[10m]) > 20
        labels: {severity: warning}
        annotations:
          summary: Transactions of {{ $labels.region }} keep aborting.
          description: Nothing is lost. Look for rebalances, or brokers that restart.

      - alert: StreamshardKeepsRebalancing
        expr: increase(streamshard_rebalances_total[10m]) > 5
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The shards of {{ $labels.region }} keep moving.
          description: Look for a region that restarts, or that pauses for longer than session_timeout.

      - alert: StreamshardMessagesAreParked
        expr: min_over_time(streamshard_parked_messages[15m]) > 1000
        labels: {severity: warning}
        annotations:
          summary: Mailboxes on shard {{ $labels.shard }} do not drain.
          description: An entity is locked, retrying or waiting for newer code. Try `streamshard locks list`.

      - alert: StreamshardTimersAreLate
        expr: rate(streamshard_timer_delay_seconds_total[5m]) / rate(streamshard_timers_fired_total[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Timers on {{ $labels.region }} fire over 10 s late.
          description: A timer waits for the input that came before it was due, so look at the lag.

      - alert: StreamshardSqlTableLags
        expr: streamshard_sql_failing > 0 or min_over_time(streamshard_sql_lag[5m]) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} into {{ $labels.table }} is behind on {{ $labels.region }}.
          description: Entities go on, and it will catch up. `streamshard status` gives the database's error.

      - alert: StreamshardWatermarkIsStuck
        expr: >-
          streamshard_watermark_held{by!~"nothing.*|the clock|the backfill.*"}
          unless on (job, region) changes(streamshard_watermark_seconds[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No window of {{ $labels.job }} closes, since {{ $labels.by }} holds time back.
          description: The command `streamshard status APP` says why.

      - alert: StreamshardWatermarkLags
        expr: >-
          streamshard_watermark_held{by!~"nothing.*|the backfill.*"}
          and on (job, region) (streamshard_watermark_lag_seconds > 6 * 3600 and deriv(streamshard_watermark_lag_seconds[15m]) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Event time in {{ $labels.job }} is over six hours behind and losing ground, held by {{ $labels.by }}.
          description: Set the threshold well above the largest `lateness` of the app's sources.

      - alert: StreamshardHasLateRecords
        expr: sum by (job) (increase(streamshard_late_records_total[15m]) + increase(streamshard_late_messages_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records came too late for the windows of {{ $labels.job }}.
          description: They went to the source's `late` function, or are dead letters. Raise `lateness` or `idle` if that is common.

      - alert: StreamshardHasNewDeadLetters
        expr: sum by (job) (increase(streamshard_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages to {{ $labels.job }} have failed.
          description: The command `streamshard dead-letters list APP --since 1h` gives the causes.

      - alert: StreamshardHasFailedWorkflows
        expr: sum by (job) (streamshard_kept_workflows) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workflows of {{ $labels.job }} have failed, and wait to be retried or deleted."
          description: The command `streamshard workflow list APP --state kept` gives the causes.

      - alert: StreamshardHasSuspendedWorkflows
        expr: sum by (job) (streamshard_suspended_workflows) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workflows of {{ $labels.job }} cannot go on, and keep their locks."
          description: The command `streamshard workflow list APP --state suspended` gives the causes.
