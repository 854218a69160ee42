//! Invented objects, in the sizes and proportions in which kube-apiserver stores them.

use std::fmt::Write;

use rand::distr::Alphanumeric;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const WORDS: &str = "metadata labels annotations owner spec containers image ports env value name \
    resources limits requests cpu memory volume mounts path probe liveness readiness period \
    timeout threshold policy restart termination grace scheduler priority tolerations effect \
    status conditions phase ready started host selector template replicas strategy revision \
    service account token security context user group default cache queue worker gateway";

pub type Object = (String, Vec<u8>);

pub struct Generator {
    random: Xoshiro256PlusPlus,
    words: Vec<&'static str>,
    /// What all objects of one kind share, in pieces between which their own values go.
    pod: Vec<String>,
    controller: Vec<String>,
    event: Vec<String>,
    settings: Vec<String>,
    workloads: u64,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut this = Self {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            words: WORDS.split(' ').collect(),
            pod: Vec::new(),
            controller: Vec::new(),
            event: Vec::new(),
            settings: Vec::new(),
            workloads: 0,
        };
        this.pod = (0..18).map(|_| this.fields(215)).collect();
        this.controller = this.pod[..17].to_vec();
        this.event = (0..6).map(|_| this.fields(80)).collect();
        this.settings = (0..120).map(|_| this.phrase(2, "_")).collect();
        this
    }

    /// A deployment and everything that comes with it.
    pub fn workload(&mut self) -> Vec<Object> {
        self.workloads += 1;
        let name =
            format!("team-{}/{}-{}", self.workloads % 120, self.phrase(2, "-"), self.workloads);
        let shared: Vec<_> = (0..18).map(|_| self.token(8)).collect();
        let kinds = [
            ("deployments", 1),
            ("replicasets", 3),
            ("secrets", 2),
            ("configmaps", 1),
            ("pods", 8),
            ("events", 8),
        ];
        let mut objects = Vec::new();
        for (kind, count) in kinds {
            for number in 0..count {
                let key = format!("/registry/{kind}/{name}-{}{number}", self.token(4));
                let mut value = format!("k8s\0{kind} {key} uid {}", self.token(32)).into_bytes();
                value.extend(match kind {
                    "secrets" => self.secret(),
                    "configmaps" => self.config(),
                    "events" => self.fill_in(self.event.clone(), &shared),
                    "pods" => self.fill_in(self.pod.clone(), &shared),
                    _ => self.fill_in(self.controller.clone(), &shared),
                });
                objects.push((key, value));
            }
        }
        objects
    }

    /// A node's lease, which its kubelet renews.
    pub fn lease(&mut self) -> Object {
        let key = format!("/registry/leases/kube-node-lease/worker-{}", self.token(8));
        let shared: Vec<_> = (0..6).map(|_| self.token(8)).collect();
        let mut value = format!("k8s\0leases {key} uid {}", self.token(32)).into_bytes();
        value.extend(self.fill_in(self.event.clone(), &shared));
        (key, value)
    }

    /// Real objects differ from each other every few dozen bytes, which makes a compressor work hardest.
    fn fill_in(&mut self, form: Vec<String>, shared: &[String]) -> Vec<u8> {
        let mut text = String::new();
        for (place, (piece, shared)) in form.into_iter().zip(shared).enumerate() {
            for field in piece.split_inclusive(',') {
                text += field;
                if self.random.random_ratio(1, 14) {
                    text += self.words[..8].choose(&mut self.random).unwrap();
                }
            }
            text += &if place % 2 == 0 { self.token(18) } else { shared.clone() };
        }
        text.into_bytes()
    }

    fn secret(&mut self) -> Vec<u8> {
        let mut key = vec![0; self.random.random_range(1000..8000)];
        self.random.fill(&mut key[..]);
        // Certificates and Helm releases are stored as base64.
        if self.random.random() {
            key = (0..key.len() * 4 / 3).map(|_| self.random.sample(Alphanumeric)).collect();
        }
        [self.pod[..6].concat().into_bytes(), key].concat()
    }

    fn config(&mut self) -> Vec<u8> {
        let mut text = String::new();
        for _ in 0..self.random.random_range(40..440) {
            let setting = self.settings.choose(&mut self.random).unwrap();
            writeln!(text, "  {setting} = {}", self.random.random_range(0..2000)).unwrap();
        }
        text.into_bytes()
    }

    /// Like `managedFields`, which is most of an object.
    fn fields(&mut self, length: usize) -> String {
        let mut text = String::new();
        while text.len() < length {
            write!(text, "\"f:{}\":{{\".\":{{}}}},", self.phrase(2, "")).unwrap();
        }
        text
    }

    fn phrase(&mut self, words: usize, joint: &str) -> String {
        let words: Vec<_> = self.words.sample(&mut self.random, words).copied().collect();
        words.join(joint)
    }

    fn token(&mut self, length: usize) -> String {
        (0..length)
            .map(|_| char::from(*b"0123456789abcdef".choose(&mut self.random).unwrap()))
            .collect()
    }
}
