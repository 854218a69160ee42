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

      # What belongs to no job: an on-demand upload that fails, or an index that cannot be written.
      - alert: EtcdSnapshotdUnhealthy
        expr: >-
          etcd_snapshotd_healthy == 0
          unless on (instance) (etcd_snapshotd_failing == 1 or etcd_snapshotd_overdue == 1
            or etcd_snapshotd_changelog_failing == 1 or etcd_snapshotd_changelog_proof_failing == 1)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The status of etcd-snapshotd on {{ $labels.instance }} shows an error.

      # A textfile keeps its last values when the daemon is gone, so this goes by the clock.
      - alert: EtcdSnapshotdStopped
        expr: time() - etcd_snapshotd_next_run_timestamp_seconds > 600
        labels:
          severity: critical
        annotations:
          summary: The slot of job {{ $labels.backup_job }} has passed, and the daemon is not running.

      - alert: EtcdSnapshotdMissing
        expr: max_over_time(etcd_snapshotd_healthy[1d]) unless etcd_snapshotd_healthy
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The metrics of etcd-snapshotd on {{ $labels.instance }} have gone.

      - alert: EtcdDataLossSuspected
        expr: etcd_snapshotd_data_loss_suspected == 1
        labels:
          severity: critical
        annotations:
          summary: Job {{ $labels.backup_job }} saw etcd's revision go back, or most of its keys go.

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

      - alert: EtcdChangeLogWrong
        expr: etcd_snapshotd_changelog_proof_failing == 1
        labels:
          severity: critical
        annotations:
          summary: The change log of job {{ $labels.backup_job }} did not give etcd's hash.
