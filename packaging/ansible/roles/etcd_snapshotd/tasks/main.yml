---
- name: Check the variables
  ansible.builtin.assert:
    that:
      - etcd_snapshotd_config is defined and etcd_snapshotd_config is string
      - etcd_snapshotd_package == '' or etcd_snapshotd_package_suffix in ['.deb', '.rpm']
      - etcd_snapshotd_instance is match('([A-Za-z0-9][A-Za-z0-9_-]{0,31})?$')
    fail_msg: >-
      Set etcd_snapshotd_config to the text of the configuration file. etcd_snapshotd_package must end
      in .deb or .rpm, and etcd_snapshotd_instance may have up to 32 letters, digits, '-' and '_'.
    quiet: true

- name: Install the package
  ansible.builtin.import_tasks: package.yml
  when: etcd_snapshotd_package != ''

- name: Write the configuration
  ansible.builtin.import_tasks: config.yml

- name: Enable and start the service
  ansible.builtin.systemd_service:
    name: "{{ etcd_snapshotd_unit }}"
    enabled: true
    state: started
  when: not etcd_snapshotd_package_is_pending
