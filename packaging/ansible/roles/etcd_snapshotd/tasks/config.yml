---
- name: Create the folder for the instances' configuration
  ansible.builtin.file:
    path: "{{ etcd_snapshotd_config_file | dirname }}"
    state: directory
    # A new folder gets the default mode, and one that exists keeps its own.
    mode: u+rwx
  when: etcd_snapshotd_instance != ''

- name: Compare the configuration
  ansible.builtin.stat:
    path: "{{ etcd_snapshotd_config_file }}"
    checksum_algorithm: sha256
    get_mime: false
    get_attributes: false
  no_log: true
  register: etcd_snapshotd_old
  changed_when: ansible_check_mode and etcd_snapshotd_config_differs

# With copy's own `validate`, relative paths would start from another folder, and no_log would hide
# the reason for a refusal.
- name: Check a new configuration, and put it in place
  when: not ansible_check_mode and etcd_snapshotd_config_differs
  block:
    - name: Write it beside the old one
      ansible.builtin.copy:
        content: "{{ etcd_snapshotd_config }}"
        dest: "{{ etcd_snapshotd_candidate_file }}"
        mode: "0600"
      changed_when: false
      diff: false
      no_log: true

    # Neither its output nor its errors hold a secret.
    - name: Run check-config
      ansible.builtin.command:
        argv: >-
          {{ ['etcd-snapshotd', 'check-config', '--config', etcd_snapshotd_candidate_file]
             + (['--instance', etcd_snapshotd_instance] if etcd_snapshotd_instance else []) }}
      changed_when: false

    - name: Replace the configuration
      ansible.builtin.copy:
        src: "{{ etcd_snapshotd_candidate_file }}"
        remote_src: true
        dest: "{{ etcd_snapshotd_config_file }}"
        owner: root
        group: root
        mode: "0600"
        backup: true
      diff: false
      register: etcd_snapshotd_replaced

    # Only the service itself can tell whether its sandbox allows the new settings.
    - name: Apply the configuration
      block:
        # A handler would be lost if a later task failed, and would run only once for several instances.
        - name: Reload the service, or start it
          ansible.builtin.systemd_service:
            name: "{{ etcd_snapshotd_unit }}"
            state: reloaded

      rescue:
        - name: Put the old configuration back
          ansible.builtin.copy:
            src: "{{ etcd_snapshotd_replaced.backup_file }}"
            remote_src: true
            dest: "{{ etcd_snapshotd_config_file }}"
            mode: "0600"
          diff: false
          when: etcd_snapshotd_replaced.backup_file is defined

        - name: Report the refusal
          ansible.builtin.fail:
            msg: The service did not take the new configuration. `journalctl -u {{ etcd_snapshotd_unit }}` says why.

  always:
    - name: Remove the copies of the configuration
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ [etcd_snapshotd_candidate_file, etcd_snapshotd_replaced.backup_file | default('')] | select }}"
      changed_when: false
