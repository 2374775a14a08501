//! A sandbox's files that must outlast a fault, and a check that the engine holds nothing else.

use arq_tests::{Client, Gateway, eventually, eventually_same};

const DIGEST: &str = "find /workspace ~ -type f | sort | xargs cat | cksum";

/// The digest of what was written to a workspace and a home.
pub struct Files(String);

impl Files {
    /// Writes files that are large enough for a copy to take a while.
    #[track_caller]
    pub fn write(ssh: &Client) -> Self {
        let fill =
            "for d in /workspace ~; do head -c 4M /dev/urandom | split -b 32K - $d/part-; done";
        Self(ssh.run(&format!("{fill}; {DIGEST}")).ok())
    }

    /// Asserts that the sandbox has these files. It retries, since a stop that is under way may end
    /// the first session.
    #[track_caller]
    pub fn assert_in(&self, ssh: &Client) {
        let mut found = String::new();
        eventually("the sandbox answers", || {
            let output = ssh.run(DIGEST);
            found = output.text();
            output.code == Some(0)
        });
        assert_eq!(found, self.0, "the files have changed");
    }
}

/// The names in `ls`.
#[track_caller]
pub fn listed(ssh: &Client) -> Vec<String> {
    let rows = ssh.control("ls --json").json();
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row["name"].as_str().unwrap().into())
        .collect()
}

/// Waits until the engine has one container and three volumes for each of `names`, and no more.
#[track_caller]
pub fn assert_only(gateway: &Gateway, names: &[String]) {
    let filter = format!("--filter=label=arq.instance={}", gateway.instance().name);
    let format = r#"--format={{.Label "arq.name"}} {{.Label "arq.role"}}"#;
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines.join("\n")
    };
    let objects =
        |name| ["sandbox", "workspace", "home", "kit"].map(|role| format!("{name} {role}"));
    let wanted = sorted(names.iter().flat_map(objects).collect());
    eventually_same(|| {
        let lists = [["ps", "--all"], ["volume", "ls"]]
            .map(|list| arq_tests::docker(list).args([&filter, format]).run().ok());
        let found = lists.iter().flat_map(|list| list.lines()).map(String::from);
        (sorted(found.collect()), wanted.clone())
    });
}
