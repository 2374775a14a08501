//! Kills during a checkpoint, a rewind or a sweep lose no checkpoint, and show no half-restored tree.

use std::collections::BTreeMap;
use std::thread;

use arq_tests::{Client, eventually, noise};

use super::{report, setup, size, timed};
use crate::with_engine::checkpoints::checkpoints;

/// Rewrites every file. Half of them are the same in each round, so that a sweep must copy packs.
fn write(ssh: &Client, round: usize) -> String {
    let script = format!(
        "rm -rf d; mkdir d; cd d; head -c 3M /dev/urandom | split -b 20k - new{round}-; seq 99999 | split -l 700 - old-"
    );
    ssh.run(&script).ok();
    sum(ssh)
}

fn sum(ssh: &Client) -> String {
    let mut sum = String::new();
    // The gateway may not have noticed yet that the sandbox was killed.
    eventually("the sandbox lets a session in", || {
        let output = ssh.run("find . -type f -exec md5sum {} + | sort | md5sum");
        sum = output.text();
        output.code == Some(0)
    });
    sum
}

fn numbers(ssh: &Client) -> Vec<u64> {
    checkpoints(ssh, "dev")
        .iter()
        .map(|it| it["number"].as_u64().unwrap())
        .collect()
}

#[test(docker)]
fn kills_lose_no_listed_checkpoint_and_leave_no_half_restored_tree() {
    let rounds = size(6, 200);
    let mut gateway = setup()
        .set("profiles.dev", "checkpoints.keep = 1000")
        .start();
    let mut sums = BTreeMap::from([(1, write(&gateway.client, 0))]);
    let checkpoint = timed(|| gateway.client.control("checkpoint dev").ok()).1;
    write(&gateway.client, 0);
    let rewind = timed(|| gateway.client.control("rewind dev 1").ok()).1;
    let sweep = timed(|| gateway.client.control("checkpoints dev --rm 2").ok()).1;
    let mut interrupted = 0;
    for (round, chance) in noise(rounds).into_iter().enumerate() {
        let ssh = &gateway.client;
        let now = write(ssh, round);
        if round % 3 == 2 {
            sums.insert(
                ssh.control("checkpoint dev --json").json()["number"]
                    .as_u64()
                    .unwrap(),
                now.clone(),
            );
        }
        let chosen = *sums.keys().nth(usize::from(chance) % sums.len()).unwrap();
        let (command, length) = match round % 3 {
            0 => ("checkpoint dev".into(), checkpoint),
            1 => (format!("rewind dev {chosen}"), rewind),
            _ => (format!("checkpoints dev --rm {chosen}"), sweep),
        };
        let (container, moment) = (
            gateway.instance().container("dev"),
            length * chance.into() / 300,
        );
        let context = format!("round {round}: `{command}`, killed after {moment:?}");
        let mut asking = ssh.login("arq").exec(&command).spawn();
        // The engine takes a while to kill, and a sweep does not concern the sandbox.
        if round % 6 < 2 {
            thread::sleep(moment.saturating_sub(length / 4));
            arq_tests::docker(["kill", &container]).run().ok();
        } else {
            thread::sleep(moment);
            gateway = gateway.restart();
        }
        let has_succeeded = asking.wait().code == Some(0);
        interrupted += usize::from(!has_succeeded);

        let ssh = &gateway.client;
        let (found, listed) = (sum(ssh), numbers(ssh));
        let is_rewound = round % 3 == 1 && found == sums[&chosen];
        assert!(
            is_rewound || (found == now && !(round % 3 == 1 && has_succeeded)),
            "{context}"
        );
        if round % 3 == 2 && !listed.contains(&chosen) {
            sums.remove(&chosen);
        }
        assert!(
            sums.keys().all(|it| listed.contains(it)),
            "{context}: {listed:?}"
        );
        for number in listed {
            sums.entry(number).or_insert_with(|| now.clone());
        }
    }
    for (number, expected) in &sums {
        gateway
            .client
            .control(&format!("rewind dev {number} --discard"))
            .ok();
        assert_eq!(sum(&gateway.client), *expected, "checkpoint {number}");
    }
    assert!(interrupted > 0, "no kill came in time");
    report(format!(
        "{rounds} kills, {interrupted} of them during the work; all {} listed checkpoints came back whole",
        sums.len()
    ));
}
