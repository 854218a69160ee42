---
# A .deb or an .rpm: a file on the machine that runs Ansible, or a URL that each node downloads.
# If it is empty, the package must be installed already.
etcd_snapshotd_package: ""

# For a URL: "sha256:" and the package's hash.
etcd_snapshotd_package_checksum: ""

# The NAME of etcd-snapshotd@NAME.service, for a second etcd on the host.
etcd_snapshotd_instance: ""

# etcd_snapshotd_config, the whole text of the configuration file, has no default: a mistake in
# the variable's name would otherwise wipe the configuration.
