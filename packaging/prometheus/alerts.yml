# The labels job, instance and snapshotd_instance tell one daemon from another, and so does cluster
# where one server holds the metrics of several.
groups:
  - name: etcd-snapshotd
    rules:
      - alert: EtcdSnapshotOverdue
        expr: etcd_snapshotd_overdue == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Job {{ $labels.backup_job }} has no current snapshot in store {{ $labels.store }}.

      - alert: EtcdSnapshotFailing
        expr: etcd_snapshotd_failing == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.backup_job }} keeps failing in store {{ $labels.store }}.

      - alert: EtcdNearItsQuota
        expr: etcd_snapshotd_last_database_size_bytes / etcd_snapshotd_last_quota_bytes >= 0.8
        labels:
          severity: warning
        annotations:
          summary: At the last snapshot of job {{ $labels.backup_job }}, etcd had used {{ $value | humanizePercentage }} of its quota.

      # What has no alert of its own, such as an on-demand upload that fails, or an index that cannot
      # be written. A skipped proof silences it only once its own alert fires, since it would
      # otherwise hide all such trouble for hours.
      - alert: EtcdSnapshotdUnhealthy
        expr: >-
          etcd_snapshotd_healthy == 0
          unless on (cluster, job, instance, snapshotd_instance) (
            etcd_snapshotd_failing == 1 or etcd_snapshotd_overdue == 1
            or etcd_snapshotd_changelog_failing == 1 or etcd_snapshotd_changelog_proof_failing == 1
            or etcd_snapshotd_snapshots_lost > 0 or etcd_snapshotd_folder_shared == 1
            or ALERTS{alertname="EtcdChangeLogUnproved", alertstate="firing"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The status of etcd-snapshotd on {{ $labels.instance }} shows an error.

      # A textfile keeps its last values when the daemon is gone. This looks for a time that stands
      # still, so a node's wrong clock does not matter. The last part is for daemons that do not
      # report that time. With a `for` below 10m, Prometheus would forget the alert as it restarts.
      - alert: EtcdSnapshotdStopped
        expr: >-
          (etcd_snapshotd_sampled_timestamp_seconds and changes(etcd_snapshotd_sampled_timestamp_seconds[5m]) == 0)
          or etcd_snapshotd_daemon_running == 0
          or (time() - min without (backup_job) (etcd_snapshotd_next_run_timestamp_seconds) > 300
            unless etcd_snapshotd_sampled_timestamp_seconds)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            etcd-snapshotd{{ with $labels.snapshotd_instance }}@{{ . }}{{ end }} on {{ $labels.instance }}
            is not running, or cannot write its textfile.

      # Each daemon that has reported, for as long as its target is scraped. The rule renews its own
      # result, so that never ages, and last_over_time carries it over an outage of Prometheus.
      - record: etcd_snapshotd:expected
        expr: >-
          (etcd_snapshotd_node_info
            or on (cluster, job, instance, snapshotd_instance) etcd_snapshotd_healthy * 0 + 1
            or on (cluster, job, instance, snapshotd_instance) etcd_snapshotd:expected
            or on (cluster, job, instance, snapshotd_instance) last_over_time(etcd_snapshotd:expected[1d]))
          and on (cluster, job, instance) up
          unless on (cluster, job, instance, snapshotd_instance) retired_etcd_snapshotd

      # The name of the scrape job also reveals a daemon that has never reported.
      - alert: EtcdSnapshotdMissing
        expr: >-
          (etcd_snapshotd:expected or on (cluster, job, instance) up{job="etcd-snapshotd"} == 0)
          unless on (cluster, job, instance, snapshotd_instance) etcd_snapshotd_healthy
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            The metrics of etcd-snapshotd{{ with $labels.snapshotd_instance }}@{{ . }}{{ end }} on
            {{ $labels.instance }} have gone.

      - alert: EtcdDataLossSuspected
        expr: etcd_snapshotd_data_loss_suspected == 1
        labels:
          severity: critical
        annotations:
          summary: Job {{ $labels.backup_job }} has a snapshot pinned, since etcd was restored or replaced, or lost most of its keys.

      - alert: EtcdSnapshotLost
        expr: etcd_snapshotd_snapshots_lost > 0
        labels:
          severity: critical
        annotations:
          summary: Something other than etcd-snapshotd on {{ $labels.instance }} removed the last copy of a snapshot.

      - alert: EtcdSnapshotFolderShared
        expr: etcd_snapshotd_folder_shared == 1
        labels:
          severity: critical
        annotations:
          summary: Another cluster writes to the folder of {{ $labels.instance }} under the same cluster_name.

      - alert: EtcdSnapshotDamaged
        expr: etcd_snapshotd_damaged > 0
        labels:
          severity: warning
        annotations:
          summary: Store {{ $labels.store }} holds a damaged snapshot of job {{ $labels.backup_job }}.

      - alert: EtcdDrillFailed
        expr: etcd_snapshotd_drill_failing == 1
        labels:
          severity: critical
        annotations:
          summary: The drill of job {{ $labels.backup_job }} in store {{ $labels.store }} failed.

      - alert: EtcdDrillOverdue
        expr: etcd_snapshotd_drill_overdue == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: No recent drill has shown that job {{ $labels.backup_job }} restores.

      - alert: EtcdChangeLogFailing
        expr: etcd_snapshotd_changelog_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The change log of job {{ $labels.backup_job }} is not reaching store {{ $labels.store }}.

      - alert: EtcdChangeLogNotMaintained
        expr: etcd_snapshotd_changelog_maintenance_failing == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The change log in store {{ $labels.store }} is not being merged, pruned or repaired.

      - alert: EtcdChangeLogWrong
        expr: etcd_snapshotd_changelog_proof_failing == 1
        labels:
          severity: critical
        annotations:
          summary: The change log of job {{ $labels.backup_job }} did not give etcd's hash.

      # One proof may give way to another run, and the next snapshot's then clears this.
      - alert: EtcdChangeLogUnproved
        expr: etcd_snapshotd_changelog_proof_skipped == 1
        for: 25h
        labels:
          severity: warning
        annotations:
          summary: The change log of job {{ $labels.backup_job }} could not be proved for over a day.
