---
- name: Run the phase {{ phase }}
  ansible.builtin.command:
    argv: >-
      {{ ['etcd-snapshotd', '--json', 'cluster', 'restore', '--phase', phase]
         + (['--plan', folder ~ '/new-plan.json'] + data_option if phase == 'stage'
            else ['--plan', folder ~ '/plan.json']) }}
  register: outcome
  # 3 means that the cluster is restored, and only the snapshot afterwards failed.
  failed_when: outcome.rc not in ([0, 3] if phase == 'release' else [0])
  changed_when: outcome.rc not in [0, 3] or (outcome.stdout | from_json).changed | default(true)
