---
- name: Install etcd-snapshotd
  hosts: "{{ etcd_snapshotd_hosts | default('etcd') }}"
  become: true
  gather_facts: false
  roles:
    - etcd_snapshotd
