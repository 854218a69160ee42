---
- name: Check the variables
  ansible.builtin.assert:
    that: etcd_snapshotd_restore_snapshot is defined
    fail_msg: Set etcd_snapshotd_restore_snapshot to a snapshot's name, or to latest.
    quiet: true

- name: Create the folder for the plan
  ansible.builtin.file:
    path: "{{ folder }}"
    state: directory
    mode: "0700"

- name: Plan and stage
  vars:
    planner: "{{ etcd_snapshotd_restore_planner | default(ansible_play_hosts_all | first) }}"
    plan_text: "{{ hostvars[planner].plan_file.content | b64decode }}"
    plan: "{{ (plan_text | from_json).plan }}"
  block:
    - name: Write the plan on one node
      when: inventory_hostname == planner
      block:
        - name: Run cluster restore --write-plan
          ansible.builtin.command:
            argv: >-
              {{ ['etcd-snapshotd', 'cluster', 'restore', etcd_snapshotd_restore_snapshot,
                  '--write-plan', folder ~ '/new-plan.json']
                 + data_option + etcd_snapshotd_restore_options | default([]) }}
          register: preview
          changed_when: true

        - name: Read the plan
          ansible.builtin.slurp:
            src: "{{ folder }}/new-plan.json"
          register: plan_file

        - name: Show the plan
          ansible.builtin.debug:
            # The last paragraph tells how to run the phases by hand.
            msg: "{{ preview.stderr_lines + preview.stdout.rsplit('\n\n', 1)[0].splitlines() }}"

    # Otherwise the others would be stopped, and the phase swap would then refuse.
    - name: Check that no node is left out
      ansible.builtin.assert:
        that: ansible_play_hosts | length >= plan.members | length + plan.apiServers | length
        fail_msg: >-
          The plan has {{ plan.members | length + plan.apiServers | length }} nodes, but this play has only
          {{ ansible_play_hosts | join(', ') }}. Add the others, or name a lost member with --without in
          etcd_snapshotd_restore_options.
        quiet: true

    - name: Ask for confirmation
      when: not etcd_snapshotd_restore_confirmed | default(false) | bool
      block:
        - name: Wait for the answer
          ansible.builtin.pause:
            prompt: Replace the data of every member? Type yes to go on
          register: answer

        - name: Stop unless it is yes
          ansible.builtin.assert:
            that: answer.user_input == 'yes'
            fail_msg: Nothing was restored. Without a terminal, set etcd_snapshotd_restore_confirmed=true.
            quiet: true

    - name: Copy the plan to every node
      ansible.builtin.copy:
        content: "{{ plan_text }}"
        dest: "{{ folder }}/new-plan.json"
        mode: "0600"

    - name: Send the database
      ansible.builtin.import_tasks: send-data.yml
      when: sends_data

    - name: Stage
      ansible.builtin.import_tasks: restore-phase.yml
      vars:
        phase: stage

    # Only now, so that resuming never stops etcd for a plan that some node could not stage.
    - name: Keep the plan for the other phases
      ansible.builtin.copy:
        content: "{{ plan_text }}"
        dest: "{{ folder }}/plan.json"
        mode: "0600"

  always:
    - name: Delete the unencrypted database and the draft of the plan
      ansible.builtin.file:
        path: "{{ folder }}/{{ item }}"
        state: absent
      loop: [data, new-plan.json]
