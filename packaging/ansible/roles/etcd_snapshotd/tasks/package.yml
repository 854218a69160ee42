---
- name: Copy the package
  ansible.builtin.copy:
    src: "{{ etcd_snapshotd_package }}"
    dest: "{{ etcd_snapshotd_package_file }}"
    mode: "0644"
  diff: false
  register: etcd_snapshotd_copied
  when: not etcd_snapshotd_package_is_url

- name: Download the package
  ansible.builtin.get_url:
    url: "{{ etcd_snapshotd_package }}"
    dest: "{{ etcd_snapshotd_package_file }}"
    checksum: "{{ etcd_snapshotd_package_checksum }}"
    # Without a checksum, only the contents can show whether this is the same package.
    force: "{{ etcd_snapshotd_package_checksum == '' }}"
    mode: "0644"
  register: etcd_snapshotd_downloaded
  when: etcd_snapshotd_package_is_url

- name: Install the .deb
  ansible.builtin.apt:
    deb: "{{ etcd_snapshotd_package_file }}"
  when: etcd_snapshotd_package_suffix == '.deb' and not etcd_snapshotd_package_is_pending

- name: Install the .rpm
  ansible.builtin.dnf:
    name: "{{ etcd_snapshotd_package_file }}"
    state: present
    # The dnf command does not ask a local file for a signature either.
    disable_gpg_check: true
  when: etcd_snapshotd_package_suffix == '.rpm' and not etcd_snapshotd_package_is_pending
