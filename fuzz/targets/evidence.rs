#![no_main]
etcd_snapshotd_fuzz::target!(evidence);
