fn main() -> std::process::ExitCode {
    etcd_snapshotd::main()
}
