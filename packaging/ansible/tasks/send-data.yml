---
# It is not encrypted, and passes through a private folder on the machine that runs Ansible.
- name: Send the database from the node that wrote the plan
  vars:
    transit_folder: "{{ hostvars[planner].transit.path }}"
  block:
    - name: Create a private folder here
      ansible.builtin.tempfile:
        state: directory
        prefix: etcd-restore.
      delegate_to: localhost
      become: false
      register: transit
      when: inventory_hostname == planner

    - name: Fetch the database
      ansible.builtin.fetch:
        src: "{{ folder }}/data"
        dest: "{{ transit_folder }}/data"
        flat: true
      when: inventory_hostname == planner

    - name: Copy the database to the other nodes
      ansible.builtin.copy:
        src: "{{ transit_folder }}/data"
        dest: "{{ folder }}/data"
        mode: "0600"
      diff: false
      when: inventory_hostname != planner

  always:
    - name: Delete the private folder
      ansible.builtin.file:
        path: "{{ transit.path }}"
        state: absent
      delegate_to: localhost
      become: false
      when: transit.path is defined
