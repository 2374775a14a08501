//! Patches, as the real git takes them.

use super::rig::Rig;
use crate::checkpoint::catalog::Checkpoint;
use crate::checkpoint::diff::{self, Style, Summary};
use crate::checkpoint::reading::{Side, Source, Steady};
use crate::files::job;
use crate::runtime::Share;

/// From `old` to now, which must be the same as to a checkpoint of now.
async fn diff(rig: &Rig, old: &Checkpoint, style: Style) -> (Vec<u8>, Summary) {
    let steady = Steady {
        _files: std::sync::Arc::new(tokio::sync::RwLock::new(()))
            .read_owned()
            .await,
    };
    let mut results = Vec::new();
    for side in [
        Side::Live(rig.connect(), steady),
        Side::Stored(rig.checkpoint().await.into()),
    ] {
        let new = Source {
            sandbox: rig.sandbox.clone(),
            shelf: rig.shelf.clone(),
            side,
            _share: Share::new(1).acquire(&()).await,
        };
        let old = old.clone();
        let comparing = job::run(move |job| {
            let mut patch = Vec::new();
            diff::run(job, &old, new, Vec::new(), style, &mut patch).map(|summary| (patch, summary))
        });
        results.push(comparing.await.unwrap());
    }
    assert_eq!(
        String::from_utf8_lossy(&results[0].0),
        String::from_utf8_lossy(&results[1].0)
    );
    results.swap_remove(0)
}

fn paths(summary: &Summary) -> String {
    Vec::from_iter(summary.files.iter().map(|it| &*it.path)).join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn git_applies_the_patch_and_gets_the_same_files() {
    let rig = Rig::new();
    rig.sh(r"seq 100 >lines; printf a >open; printf 'a\r\n' >crlf; echo x >'a b'; echo x >mode; echo x >gone; : >empty
        head -c 3000 /dev/urandom >binary; echo x >becomes-link; ln -s x link; echo x >becomes-folder
        mkdir -p becomes-file; echo x >becomes-file/x; echo same >touched; cp -a . ../copy");
    let old = rig.checkpoint().await;
    rig.sh(r#"sed -i '1d; 50s/.*/changed/; $a last' lines; printf b >open; printf 'b\r\n' >>crlf; echo y >>'a b'
        chmod +x mode; rm gone empty; : >new-empty; head -c 70 /dev/urandom >>binary; printf '\0' >new-binary
        ln -sf x becomes-link; ln -sf y link; rm -r becomes-f*; mkdir becomes-folder; echo y >becomes-folder/y
        echo y >becomes-file; touch touched; echo x >$'é \xff\n"\\\e'; printf '\e]0;x\a\n' >escape; printf '\xff\n' >latin"#);
    let (patch, _) = diff(&rig, &old, Style::Patch).await;
    assert!(!patch.contains(&0x1b) && !String::from_utf8_lossy(&patch).contains("touched"));
    std::fs::write(rig.dir.path().join("patch"), patch).unwrap();
    let tree = "git init -q --bare ../git; export GIT_DIR=../git GIT_WORK_TREE=.; git add -A; git write-tree";
    assert_eq!(
        rig.sh(&format!("cd ../copy; git apply ../patch; {tree}")),
        rig.sh(tree)
    );

    let shown = String::from_utf8(diff(&rig, &old, Style::Terminal).await.0).unwrap();
    assert!(
        shown.contains("\x1b[32m+<U+001B>]0;x<U+0007>\x1b[m\r\n"),
        "{shown}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn no_change_is_hidden_by_newer_rules_by_gits_settings_or_from_a_tracked_file() {
    for (init, index) in [
        ("", ""),
        ("", "--index-version 4"),
        ("--object-format=sha256", ""),
        ("", "--split-index"),
    ] {
        let rig = Rig::new();
        rig.sh(&format!(
            "git init -q {init}; printf 'out/\\n*.log\\n!keep.log\\n' >.gitignore; echo local >>.git/info/exclude
            mkdir -p out/deep sub; echo tmp >sub/.gitignore; echo x | tee out/deep/tracked same-time >/dev/null
            git add -f .; git update-index {index}; head -c 9M /dev/zero | tee large large-touched >/dev/null"
        ));
        let old = rig.checkpoint().await;
        rig.sh("echo hidden >>.gitignore; echo '* -diff' >.git/info/attributes; git config core.fsmonitor x
            echo x >.git/hooks/pre-commit; touch -r same-time ../time; echo y >same-time; touch -r ../time same-time
            echo y | tee hidden a.log keep.log local sub/tmp tmp out/new out/forced out/deep/tracked >/dev/null
            git -c core.fsmonitor=false add -f out/forced; git -c core.fsmonitor=false rm -qf --cached out/deep/tracked
            touch large-touched; printf x | dd of=large conv=notrunc status=none");
        let (_, summary) = diff(&rig, &old, Style::Silent).await;
        assert_eq!(
            paths(&summary),
            ".gitignore hidden keep.log large out/deep/tracked out/forced same-time tmp"
        );
        assert_eq!(
            summary.notes.git,
            [
                ".git/config",
                ".git/hooks/pre-commit",
                ".git/info/attributes"
            ]
        );

        rig.sh("echo torn >.git/index");
        assert!(paths(&diff(&rig, &old, Style::Silent).await.1).contains("a.log"));
    }
}
