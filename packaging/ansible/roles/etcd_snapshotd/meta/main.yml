---
galaxy_info:
  author: The etcd-snapshotd maintainers
  description: Installs, configures and starts etcd-snapshotd.
  license: Apache-2.0
  min_ansible_version: "2.19"
  standalone: true
