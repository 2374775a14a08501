//! How soon and how fast the gateway that is deployed on a cluster answers.

use arq_tests::{Deployed, Scratch, unique};

use crate::field::tuned;
use crate::report::{figure, in_turn, quantile, time};
use crate::sandboxes::first_output;
use crate::sessions::{BULK_BYTES, download, keystrokes, upload};

fn row(measure: &str, rounds: usize, mut sample: impl FnMut() -> f64) {
    let [median] = in_turn(rounds, |_| sample());
    println!("| {measure} | {} |", figure(median));
}

pub fn run() {
    let ssh = tuned(&Deployed::shared().client);
    ssh.run("true").ok();
    println!("| Measure | Median |\n|---|--:|");
    row("New sandbox to first output (ms)", 7, || {
        let name = format!("dev.{}", unique());
        let taken = first_output(&ssh.login(&name));
        ssh.control(&format!("rm --force {name}")).ok();
        taken
    });
    row("Stopped sandbox to first output (ms)", 7, || {
        ssh.control("stop dev").ok();
        first_output(&ssh)
    });
    row("`ssh h true`, new connection (ms)", 31, || {
        time(|| ssh.run("true").ok())
    });
    row("Keystroke echo (ms)", 1, || {
        quantile(&keystrokes(&ssh), 0.5)
    });
    row("Download (MB/s)", 5, || download(&ssh));
    let dir = Scratch::default();
    let file = dir.write("bulk", vec![7; BULK_BYTES]);
    row("Upload (MB/s)", 5, || upload(&ssh, &file));
}
