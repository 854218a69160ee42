---
# Replaces the data of every etcd member with a backup. docs/ansible.md lists the variables.
- name: Restore the etcd cluster
  hosts: "{{ etcd_snapshotd_hosts | default('etcd') }}"
  become: true
  gather_facts: false
  # Each phase must end well on every node before the next one begins.
  strategy: linear
  any_errors_fatal: true
  vars:
    folder: "{{ etcd_snapshotd_restore_folder | default('/root/etcd-restore') }}"
    sends_data: "{{ etcd_snapshotd_restore_send_data | default(false) | bool }}"
    data_option: "{{ ['--data', folder ~ '/data'] if sends_data else [] }}"
  tasks:
    - name: Refuse --check
      ansible.builtin.assert:
        that: not ansible_check_mode
        fail_msg: To see the plan without restoring, leave out --check, and answer no.
        quiet: true

    - name: Plan the restore, and stage it while etcd still runs
      ansible.builtin.import_tasks: tasks/prepare-restore.yml
      when: not etcd_snapshotd_restore_resume | default(false) | bool

    # With a loop on the command itself, one node would run ahead of the others.
    - name: Run the other phases
      ansible.builtin.include_tasks: tasks/restore-phase.yml
      loop: [stop, swap, start, verify, release]
      loop_control:
        loop_var: phase

    - name: Say what is left to do
      ansible.builtin.debug:
        msg: "{{ outcome.stderr_lines + (outcome.stdout | from_json).nextSteps | default([]) }}"
