rule_files: [alerts.yml]

tests:
  - name: an overdue copy alerts once it has lasted
    input_series:
      - series: etcd_snapshotd_overdue{backup_job="j", store="offsite"}
        values: 0 1x20
    alert_rule_test:
      - { eval_time: 5m, alertname: EtcdSnapshotOverdue }
      - eval_time: 15m
        alertname: EtcdSnapshotOverdue
        exp_alerts:
          - exp_labels: { severity: critical, backup_job: j, store: offsite }
            exp_annotations: { summary: Job j has no current snapshot in store offsite. }

  - name: a failure alerts once, and only if it lasts
    input_series:
      - { series: 'etcd_snapshotd_failing{instance="cp-1", backup_job="j", store="down"}', values: 1x30 }
      - { series: 'etcd_snapshotd_failing{instance="cp-1", backup_job="j", store="flaky"}', values: 1x5 0x25 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-1"}', values: 0x30 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-2"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: EtcdSnapshotFailing
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp-1, backup_job: j, store: down }
            exp_annotations: { summary: Job j keeps failing in store down. }
      - eval_time: 20m
        alertname: EtcdSnapshotdUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp-2 }
            exp_annotations: { summary: The status of etcd-snapshotd on cp-2 shows an error. }

  - name: a database near its quota alerts
    input_series:
      - { series: 'etcd_snapshotd_last_database_size_bytes{backup_job="j"}', values: 70 95 }
      - { series: 'etcd_snapshotd_last_quota_bytes{backup_job="j"}', values: 100 100 }
    alert_rule_test:
      - { eval_time: 0m, alertname: EtcdNearItsQuota }
      - eval_time: 1m
        alertname: EtcdNearItsQuota
        exp_alerts:
          - exp_labels: { severity: warning, backup_job: j }
            exp_annotations: { summary: "At the last snapshot of job j, etcd had used 95% of its quota." }

  - name: a failure of one daemon does not hide the trouble of another on the same host
    input_series:
      - { series: 'etcd_snapshotd_failing{instance="cp-1", snapshotd_instance="events"}', values: 1x30 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-1", snapshotd_instance="events"}', values: 0x30 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-1"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: EtcdSnapshotdUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp-1 }
            exp_annotations: { summary: The status of etcd-snapshotd on cp-1 shows an error. }

  - name: a textfile that nobody writes alerts long before the next slot, and until it is no longer scraped
    input_series:
      # The daemon dies after ten minutes. Its neighbour lives, with a clock that is a day behind.
      - { series: 'etcd_snapshotd_sampled_timestamp_seconds{instance="cp-1", snapshotd_instance="events"}', values: 0+60x10 600x100 stale }
      - { series: 'etcd_snapshotd_next_run_timestamp_seconds{instance="cp-1", snapshotd_instance="events", backup_job="j"}', values: 86400x111 stale }
      - { series: 'etcd_snapshotd_sampled_timestamp_seconds{instance="cp-1"}', values: -86400+60x120 }
      - { series: 'etcd_snapshotd_next_run_timestamp_seconds{instance="cp-1", backup_job="j"}', values: -86000+60x120 }
    alert_rule_test:
      - { eval_time: 20m, alertname: EtcdSnapshotdStopped }
      - eval_time: 26m
        alertname: EtcdSnapshotdStopped
        exp_alerts: &stopped
          - exp_labels: { severity: critical, instance: cp-1, snapshotd_instance: events }
            exp_annotations: { summary: "etcd-snapshotd@events on cp-1 is not running, or cannot write its textfile." }
      - { eval_time: 111m, alertname: EtcdSnapshotdStopped, exp_alerts: *stopped }
      - { eval_time: 112m, alertname: EtcdSnapshotdStopped }

  - name: a save by hand does not end that alert, but the daemon's start does
    input_series:
      - { series: 'etcd_snapshotd_sampled_timestamp_seconds{instance="cp-1", snapshotd_instance="events"}', values: 0x19 1200x9 1800+60x5 }
      - { series: 'etcd_snapshotd_daemon_running{instance="cp-1", snapshotd_instance="events"}', values: 1x19 0x9 1x5 }
    alert_rule_test:
      - { eval_time: 21m, alertname: EtcdSnapshotdStopped, exp_alerts: *stopped }
      - { eval_time: 29m, alertname: EtcdSnapshotdStopped, exp_alerts: *stopped }
      - { eval_time: 30m, alertname: EtcdSnapshotdStopped }

  - name: the textfile of a daemon that does not say when it wrote it alerts once a slot has passed
    input_series:
      - { series: 'etcd_snapshotd_next_run_timestamp_seconds{instance="stale", backup_job="j"}', values: 600x30 }
      - { series: 'etcd_snapshotd_next_run_timestamp_seconds{instance="live", backup_job="j"}', values: 600+60x30 }
    alert_rule_test:
      - { eval_time: 20m, alertname: EtcdSnapshotdStopped }
      - eval_time: 26m
        alertname: EtcdSnapshotdStopped
        exp_alerts:
          - exp_labels: { severity: critical, instance: stale }
            exp_annotations: { summary: "etcd-snapshotd on stale is not running, or cannot write its textfile." }

  - name: a dead listener alerts for over a day, and until its node is retired
    interval: 2m
    input_series:
      - { series: 'etcd_snapshotd_healthy{instance="cp-1"}', values: 1x820 }
      - { series: 'up{instance="cp-1"}', values: 1x820 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-2"}', values: 1x5 stale }
      - { series: 'etcd_snapshotd_node_info{instance="cp-2", cluster_name="prod", node_name="two"}', values: 1x5 stale }
      - { series: 'up{instance="cp-2"}', values: 1x5 0x804 stale }
      - { series: 'up{instance="something-else"}', values: 0x820 }
    alert_rule_test:
      - { eval_time: 20m, alertname: EtcdSnapshotdMissing }
      - eval_time: 22m
        alertname: EtcdSnapshotdMissing
        exp_alerts: &missing
          - exp_labels: { severity: critical, instance: cp-2, cluster_name: prod, node_name: two }
            exp_annotations: { summary: The metrics of etcd-snapshotd on cp-2 have gone. }
      - { eval_time: 27h, alertname: EtcdSnapshotdMissing, exp_alerts: *missing }
      - { eval_time: 27h2m, alertname: EtcdSnapshotdMissing }

  - name: a dead daemon is remembered over hours in which nothing was scraped
    input_series:
      - { series: 'etcd_snapshotd_node_info{instance="cp-2", cluster_name="prod", node_name="two"}', values: 1x5 stale }
      - { series: 'up{instance="cp-2"}', values: 1x5 0x10 _x180 0x20 }
    alert_rule_test:
      - { eval_time: 210m, alertname: EtcdSnapshotdMissing, exp_alerts: *missing }

  - name: one of two textfiles that vanishes alerts until that daemon is declared retired
    input_series:
      - { series: 'up{instance="cp-1"}', values: 1x120 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-1"}', values: 1x120 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-1", snapshotd_instance="events"}', values: 1x5 stale }
      - { series: 'retired_etcd_snapshotd{instance="cp-1", snapshotd_instance="events"}', values: _x101 1x19 }
    alert_rule_test:
      - eval_time: 100m
        alertname: EtcdSnapshotdMissing
        exp_alerts:
          - exp_labels: { severity: critical, instance: cp-1, snapshotd_instance: events }
            exp_annotations: { summary: The metrics of etcd-snapshotd@events on cp-1 have gone. }
      - { eval_time: 101m, alertname: EtcdSnapshotdMissing }

  - name: a renamed node is not missing, and alerts once when it dies
    input_series:
      - { series: 'up{instance="cp-2"}', values: 1x30 0x20 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-2"}', values: 1x30 stale }
      - { series: 'etcd_snapshotd_node_info{instance="cp-2", cluster_name="prod", node_name="old"}', values: 1x5 stale }
      - { series: 'etcd_snapshotd_node_info{instance="cp-2", cluster_name="prod", node_name="two"}', values: _x6 1x24 stale }
    alert_rule_test:
      - { eval_time: 25m, alertname: EtcdSnapshotdMissing }
      - { eval_time: 45m, alertname: EtcdSnapshotdMissing, exp_alerts: *missing }

  - name: a daemon that never reported alerts by its scrape job, though another cluster has the same address
    input_series:
      - { series: 'up{cluster="a", job="etcd-snapshotd", instance="cp-1"}', values: 0x20 }
      - { series: 'up{cluster="b", job="etcd-snapshotd", instance="cp-1"}', values: 1x20 }
      - { series: 'etcd_snapshotd_healthy{cluster="b", job="etcd-snapshotd", instance="cp-1"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: EtcdSnapshotdMissing
        exp_alerts:
          - exp_labels: { severity: critical, cluster: a, job: etcd-snapshotd, instance: cp-1 }
            exp_annotations: { summary: The metrics of etcd-snapshotd on cp-1 have gone. }

  - name: suspected data loss alerts at once
    input_series:
      - { series: 'etcd_snapshotd_data_loss_suspected{backup_job="j"}', values: 0 0 1 }
    alert_rule_test:
      - { eval_time: 1m, alertname: EtcdDataLossSuspected }
      - eval_time: 2m
        alertname: EtcdDataLossSuspected
        exp_alerts:
          - exp_labels: { severity: critical, backup_job: j }
            exp_annotations: { summary: "Job j has a snapshot pinned, since etcd was restored or replaced, or lost most of its keys." }

  - name: a lost snapshot and a shared folder alert at once, and only once
    input_series:
      - { series: 'etcd_snapshotd_snapshots_lost{instance="cp-1"}', values: 0 2x30 0 }
      - { series: 'etcd_snapshotd_folder_shared{instance="cp-2"}', values: 0 1x30 0 }
      - { series: 'etcd_snapshotd_snapshots_lost{instance="cp-3"}', values: 0x32 }
      - { series: 'etcd_snapshotd_folder_shared{instance="cp-3"}', values: 0x32 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-1"}', values: 1 0x30 1 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-2"}', values: 1 0x30 1 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-3"}', values: 1 0x30 1 }
    alert_rule_test:
      - { eval_time: 0m, alertname: EtcdSnapshotLost }
      - { eval_time: 0m, alertname: EtcdSnapshotFolderShared }
      - eval_time: 1m
        alertname: EtcdSnapshotLost
        exp_alerts:
          - exp_labels: { severity: critical, instance: cp-1 }
            exp_annotations: { summary: Something other than etcd-snapshotd on cp-1 removed the last copy of a snapshot. }
      - eval_time: 1m
        alertname: EtcdSnapshotFolderShared
        exp_alerts:
          - exp_labels: { severity: critical, instance: cp-2 }
            exp_annotations: { summary: Another cluster writes to the folder of cp-2 under the same cluster_name. }
      - eval_time: 20m
        alertname: EtcdSnapshotdUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp-3 }
            exp_annotations: { summary: The status of etcd-snapshotd on cp-3 shows an error. }
      - { eval_time: 32m, alertname: EtcdSnapshotLost }
      - { eval_time: 32m, alertname: EtcdSnapshotFolderShared }

  - name: skipped proofs alert after a day, and hide no other trouble until then
    input_series:
      - { series: 'etcd_snapshotd_changelog_proof_skipped{instance="cp-1", backup_job="j"}', values: 1x1560 }
      - { series: 'etcd_snapshotd_changelog_proof_skipped{instance="cp-2", backup_job="j"}', values: 1x1440 0x119 }
      - { series: 'etcd_snapshotd_healthy{instance="cp-1"}', values: 0x1560 }
    alert_rule_test:
      - { eval_time: 24h, alertname: EtcdChangeLogUnproved }
      - eval_time: 20m
        alertname: EtcdSnapshotdUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp-1 }
            exp_annotations: { summary: The status of etcd-snapshotd on cp-1 shows an error. }
      - eval_time: 26h
        alertname: EtcdChangeLogUnproved
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp-1, backup_job: j }
            exp_annotations: { summary: The change log of job j could not be proved for over a day. }
      - { eval_time: 26h, alertname: EtcdSnapshotdUnhealthy }

  - name: damage and a failed drill alert at once, and a missing drill once it has lasted
    input_series:
      - { series: 'etcd_snapshotd_damaged{backup_job="j", store="s"}', values: 0 2x90 }
      - { series: 'etcd_snapshotd_drill_failing{backup_job="j", store="s"}', values: 0 1x90 }
      - { series: 'etcd_snapshotd_drill_overdue{backup_job="j"}', values: 0 1x90 }
    alert_rule_test:
      - { eval_time: 0m, alertname: EtcdSnapshotDamaged }
      - { eval_time: 0m, alertname: EtcdDrillFailed }
      - { eval_time: 30m, alertname: EtcdDrillOverdue }
      - eval_time: 1m
        alertname: EtcdSnapshotDamaged
        exp_alerts:
          - exp_labels: { severity: warning, backup_job: j, store: s }
            exp_annotations: { summary: Store s holds a damaged snapshot of job j. }
      - eval_time: 1m
        alertname: EtcdDrillFailed
        exp_alerts:
          - exp_labels: { severity: critical, backup_job: j, store: s }
            exp_annotations: { summary: The drill of job j in store s failed. }
      - eval_time: 70m
        alertname: EtcdDrillOverdue
        exp_alerts:
          - exp_labels: { severity: warning, backup_job: j }
            exp_annotations: { summary: No recent drill has shown that job j restores. }

  - name: a change log that is not merged or pruned alerts after two hours
    input_series:
      - { series: 'etcd_snapshotd_changelog_maintenance_failing{backup_job="j", store="s"}', values: 0 1x140 }
    alert_rule_test:
      - { eval_time: 110m, alertname: EtcdChangeLogNotMaintained }
      - eval_time: 130m
        alertname: EtcdChangeLogNotMaintained
        exp_alerts:
          - exp_labels: { severity: warning, backup_job: j, store: s }
            exp_annotations: { summary: "The change log in store s is not being merged, pruned or repaired." }

  - name: a wrong change log alerts at once, and one that does not arrive once that has lasted
    input_series:
      - { series: 'etcd_snapshotd_changelog_failing{backup_job="j", store="s"}', values: 0 1x20 }
      - { series: 'etcd_snapshotd_changelog_proof_failing{backup_job="j"}', values: 0 1x20 }
    alert_rule_test:
      - { eval_time: 0m, alertname: EtcdChangeLogWrong }
      - { eval_time: 3m, alertname: EtcdChangeLogFailing }
      - eval_time: 1m
        alertname: EtcdChangeLogWrong
        exp_alerts:
          - exp_labels: { severity: critical, backup_job: j }
            exp_annotations: { summary: "The change log of job j did not give etcd's hash." }
      - eval_time: 10m
        alertname: EtcdChangeLogFailing
        exp_alerts:
          - exp_labels: { severity: warning, backup_job: j, store: s }
            exp_annotations: { summary: The change log of job j is not reaching store s. }
