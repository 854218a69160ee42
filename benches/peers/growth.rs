//! How time and memory follow the database's size and shape.

use crate::lab::Version;
use crate::measure::{self, Contender, cost_of};
use crate::objects::Generator;
use crate::rig::{Rig, Upload};
use crate::table;

const TINY_KEYS: u64 = 2_000_000;

pub fn run(size: u64, seed: u64, rounds: u8) {
    table::cost_heading("Growth");

    let mut rig = Rig::start(rounds);
    rig.put((0..TINY_KEYS).map(|number| (format!("/{number}"), b"1".to_vec())));
    rig.settle();
    shape(&rig, "two million tiny keys");

    let (mut rig, mut generator) = (Rig::start(rounds), Generator::new(seed));
    rig.grow_to(size, &mut generator);
    shape(&rig, "objects");
    // Deleted and compacted, but not defragmented. Only the config maps stay.
    rig.etcd.ctl("del /registry/d --from-key --command-timeout=10m");
    rig.etcd.ctl(&format!("compact --physical {} --command-timeout=10m", rig.etcd.revision()));
    shape(&rig, "mostly free pages");

    rig.grow_to(8 * size, &mut generator);
    shape(&rig, "objects");
}

fn shape(rig: &Rig, what: &str) {
    let title = rig.title(what);
    let verify = rig.ours("", Upload::ToMinio, "verify latest --from offsite");
    let drill = format!("drill --etcd-binary {}", Version::V3_5.binary());
    let drill = rig.ours("", Upload::ToMinio, &drill);
    let contenders = [rig.etcdctl(), rig.save("zip", Upload::ToMinio)];
    let results = measure::interleave(&contenders, rig.rounds, Contender::run);
    let verified: Vec<_> = (0..rig.rounds).map(|_| cost_of(&verify)).collect();
    for (contender, costs) in contenders.iter().zip(&results) {
        table::cost_row(&format!("{title}: {}", contender.name), costs);
    }
    table::cost_row(&format!("{title}: download and `verify`"), &verified);
    table::cost_row(&format!("{title}: `drill`, with its etcd"), &[cost_of(&drill)]);
}
