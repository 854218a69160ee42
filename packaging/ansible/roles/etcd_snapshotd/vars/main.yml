---
etcd_snapshotd_unit: "etcd-snapshotd{{ '@' ~ etcd_snapshotd_instance if etcd_snapshotd_instance else '' }}.service"
etcd_snapshotd_config_file: "/etc/etcd-snapshotd{{ '/' ~ etcd_snapshotd_instance if etcd_snapshotd_instance else '' }}.toml"
etcd_snapshotd_candidate_file: "{{ etcd_snapshotd_config_file }}.candidate"
etcd_snapshotd_config_differs: >-
  {{ not etcd_snapshotd_old.stat.exists or etcd_snapshotd_old.stat.mode != '0600' or etcd_snapshotd_old.stat.uid != 0
     or etcd_snapshotd_old.stat.checksum != etcd_snapshotd_config | hash('sha256') }}

etcd_snapshotd_package_is_url: "{{ '://' in etcd_snapshotd_package }}"
etcd_snapshotd_package_suffix: "{{ etcd_snapshotd_package | urlsplit('path') | splitext | last }}"
# It stays there, so that the next run need not transfer it again.
etcd_snapshotd_package_file: "/var/cache/etcd-snapshotd{{ etcd_snapshotd_package_suffix }}"

# With --check, a new package is not there to be asked.
etcd_snapshotd_package_is_pending: >-
  {{ ansible_check_mode and etcd_snapshotd_package != ''
     and (etcd_snapshotd_copied is changed or etcd_snapshotd_downloaded is changed) }}
