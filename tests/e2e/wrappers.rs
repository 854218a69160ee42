//! Snapshots as other tools wrap them, and archives that hold something else.

use std::fs;
use std::io::Write;

use crate::lab::samples::{gzip_of, raw, zstd_of};
use crate::lab::{self, Etcd, Node, Version, output_of, program};

fn zip_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A node with the sample as `a.db`, on which `script` has run with busybox as `$box`.
fn after(script: &str) -> Node {
    let node = Node::without_etcd("");
    fs::write(node.path("a.db"), raw()).unwrap();
    let busybox = program("busybox", "busybox");
    output_of(node.shell(script).env("box", busybox.get_program()));
    node
}

#[test]
fn the_wrappers_of_other_tools_are_read() {
    let node = after(
        "mkdir pki; echo key >pki/ca.key; echo conf >PKI; ln -s a.db link
        tar -czf k0s pki a.db link; tar --format=posix -cf plain PKI a.db
        $box bzip2 <a.db >bzip2; xz -9 <a.db >xz; tar -cJf txz a.db",
    );
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(&raw()).unwrap();
    fs::write(node.path("zlib"), zlib.finish().unwrap()).unwrap();
    let rke = zip_of(&[("etc/kubernetes/a.rkestate", b"{}"), ("backup/a", &raw())]);
    fs::write(node.path("rke"), rke).unwrap();
    fs::write(node.path("mac"), zip_of(&[("a.db", &raw()), ("__MACOSX/._a.db", &[0; 200])]))
        .unwrap();
    let recipient = node.new_key("key.txt");
    for (plain, armored) in [("a.db", "armored"), ("rke", "armored-zip")] {
        let mut age = program("tools", "age");
        age.args(["-a", "-r", &recipient, "-o"]).args([armored, plain].map(|it| node.path(it)));
        output_of(&mut age);
    }
    for (file, format) in [
        ("k0s", "gzip"),
        ("plain", "tar"),
        ("bzip2", "bzip2"),
        ("xz", "xz"),
        ("txz", "xz"),
        ("zlib", "zlib"),
        ("rke", "zip"),
        ("mac", "zip"),
        ("armored", "raw"),
        ("armored-zip", "zip"),
    ] {
        assert_eq!(node.ok(&format!("verify {file} -i key.txt --json")).json()["format"], format);
        node.ok(&format!("export {file} -i key.txt --output {file}.db"));
        assert!(fs::read(node.path(&format!("{file}.db"))).unwrap() == raw(), "{file}");
        let whole = fs::read(node.path(file)).unwrap();
        fs::write(node.path("cut"), &whole[..whole.len() / 2]).unwrap();
        node.run("verify cut -i key.txt").exits(1).says("cut short");
    }
    node.run("verify armored").exits(1).says("no private key was given");
}

#[test]
fn an_archive_without_exactly_one_snapshot_is_refused_by_name() {
    let node = after(
        "cp a.db b.db; echo text >c; tar -czf two a.db c b.db; tar -czf none c
        gzip <a.db | xz >nested; truncate -s 2G large; tar -cf - large | head -c 9999 | gzip >much",
    );
    fs::write(node.path("zip"), zip_of(&[("a.db", &raw()), ("b.db", &raw())])).unwrap();
    for (file, cause) in [
        ("two", "the tar holds several snapshots, such as a.db and b.db"),
        ("zip", "the zip holds several snapshots, such as a.db and b.db"),
        ("none", "the tar holds no etcd snapshot"),
        ("nested", "the xz data holds gzip data again"),
        ("much", "over 1.0 GiB of other things"),
    ] {
        node.run(&format!("export {file} --output out.db")).exits(1).says(cause);
        assert!(!node.path("out.db").exists());
    }
}

#[test]
fn a_database_with_a_bad_or_huge_header_is_refused_before_it_is_unpacked() {
    let node = Node::without_etcd("");
    let with_pages = |pages: u64, is_signed: bool| {
        let mut database = raw();
        for meta in [16, 4096 + 16] {
            database[meta + 40..meta + 48].copy_from_slice(&pages.to_le_bytes());
            let fnv =
                |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
            let sum = database[meta..meta + 56].iter().fold(0xcbf2_9ce4_8422_2325, fnv);
            database[meta + 56..meta + 64]
                .copy_from_slice(&(sum ^ u64::from(!is_signed)).to_le_bytes());
        }
        database.resize(32 << 20, 0);
        // Reading on to the end would give another error.
        [zstd_of(&database), b"rubbish".to_vec()].concat()
    };
    for (pages, is_signed, cause) in [
        (1 << 27, true, "beyond the 256.0 GiB that a database may have"),
        (1 << 23, true, "beyond the 16.0 GiB that so small a file may hold"),
        (1 << 40, true, "no readable header"),
        (12, false, "no readable header"),
    ] {
        fs::write(node.path("bad"), with_pages(pages, is_signed)).unwrap();
        node.run("verify bad").exits(1).says(cause);
    }
}

#[test]
fn every_command_takes_a_members_own_database_when_told_to() {
    let mut etcd = Etcd::start();
    etcd.put("/key", "kept");
    etcd.ctl("defrag");
    etcd.stop(0);
    let node = Node::new(etcd.url(), "");
    let database = fs::read(etcd.members[0].data_dir.join("member/snap/db")).unwrap();
    fs::write(node.path("db.gz"), gzip_of(&database)).unwrap();
    etcd.restart(0);
    etcd.ctl("del /key");
    for (command, result) in [
        ("verify db.gz".to_owned(), "it has no hash"),
        ("keys db.gz".to_owned(), "/key"),
        ("export db.gz --output out.db".to_owned(), "Exported"),
        (format!("drill db.gz --etcd-binary {}", Version::V3_5.binary()), "drill passed"),
        ("recover --snapshot db.gz --key /key --apply".to_owned(), "1 created"),
        ("import db.gz".to_owned(), "imported"),
    ] {
        node.run(&command).exits(1).says("--skip-hash-check takes such a copy");
        node.ok(&format!("{command} --skip-hash-check")).says(result);
    }
    for snapshot in ["out.db", "latest"] {
        node.ok(&format!("verify {snapshot}")).says("hash and structure are right");
    }
    node.run("verify latest --skip-hash-check").exits(2).says("is for a path");

    fs::write(node.path("twice.db"), raw().repeat(2)).unwrap();
    node.run("import twice.db --skip-hash-check").exits(1).says("has more appended");
    let mut wrong = raw();
    *wrong.last_mut().unwrap() ^= 1;
    fs::write(node.path("wrong.db"), wrong).unwrap();
    fs::write(node.path("noise.db"), lab::noise(4096, 1)).unwrap();
    for command in ["verify", "drill", "import"] {
        node.run(&format!("{command} wrong.db --skip-hash-check")).exits(1).says("does not match");
        node.run(&format!("{command} noise.db --skip-hash-check")).exits(1).says("not an etcd");
    }
}
