//! Exports and imports, beside GNU tar.

use std::fs;

use super::rig::Rig;
use crate::files::tar::{TarReader, TarWriter};
use crate::files::{Filling, decompressed, send_live};

async fn export(rig: &Rig) -> Vec<u8> {
    let exporting = rig.with_files(|mut files| {
        let mut bytes = Vec::new();
        let mut tar = TarWriter::new(&mut bytes, "dev")?;
        assert!(send_live(&mut files, &mut tar)?.is_empty());
        tar.finish().map(|()| bytes)
    });
    exporting.await.unwrap()
}

async fn import(rig: &Rig, tar: Vec<u8>) -> Result<(), String> {
    let importing = rig.with_files(move |files| {
        let mut filling = Filling::new(files);
        TarReader::new(decompressed(&tar[..])?)?.send(&mut filling)?;
        filling.finish().map(drop)
    });
    importing.await.map_err(|it| it.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn random_trees_pass_exactly_through_our_tar_and_through_gnus() {
    for seed in 0..4 {
        let [from, ours, gnus, back] = [(); 4].map(|()| Rig::new());
        from.tree(&format!("grow {seed}"));
        // So that GNU tar can read all of it.
        from.sh("chmod -R u+rwX . ../home");
        let (tree, tar) = (from.tree("show"), export(&from).await);
        ours.sh("echo replaced >old");
        import(&ours, tar.clone()).await.unwrap();
        assert_eq!(ours.tree("show"), tree, "seed {seed}");

        fs::write(gnus.dir.path().join("in.tar"), tar).unwrap();
        gnus.sh("cd ..; tar --xattrs -xpf in.tar; tar --xattrs --sparse --format=pax -czf out.tar ./workspace home");
        assert_eq!(gnus.tree("show"), tree, "seed {seed}");
        import(&back, fs::read(gnus.dir.path().join("out.tar")).unwrap())
            .await
            .unwrap();
        assert_eq!(back.tree("show"), tree, "seed {seed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn gnus_own_format_keeps_long_names_and_holes() {
    let (from, to) = (Rig::new(), Rig::new());
    from.sh("n=$(printf %0200d 1); mkdir $n; ln -s $n/$n link
        for at in $(seq 40); do echo $at | dd of=$n/$n bs=1M seek=$at conv=notrunc status=none; done
        find . ../home -exec touch -hd @5 {} +; cd ..; tar --sparse --format=gnu -cf out.tar workspace home");
    import(&to, fs::read(from.dir.path().join("out.tar")).unwrap())
        .await
        .unwrap();
    assert_eq!(to.tree("show"), from.tree("show"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_tar_or_one_that_leads_outside_is_refused() {
    let rig = Rig::new();
    let tar = |members: &str| {
        rig.sh(&format!(
            r#"/usr/bin/python3 -c "
import tarfile
with tarfile.open('../in.tar', 'w') as tar:
    for name, kind, target in [{members}]:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind.encode(), target
        tar.addfile(member)""#
        ));
        fs::read(rig.dir.path().join("in.tar")).unwrap()
    };
    let good = tar(
        "('workspace/a/b', '0', ''), ('workspace/l', '2', '/anywhere'), ('home/h', '1', './workspace/a/b')",
    );
    let mut flipped = good.clone();
    flipped[600] ^= 1;
    for (input, why) in [
        (tar("('workspace/../x', '0', '')"), "outside"),
        (tar("('/workspace/x', '0', '')"), "outside"),
        (tar("('x/y', '0', '')"), "outside"),
        (tar("('workspace', '2', '..')"), "not a folder"),
        (
            tar("('workspace/h', '1', '../in.tar')"),
            "hard link to outside",
        ),
        (
            tar("('workspace/h', '1', 'workspace/none')"),
            "No such file",
        ),
        (
            tar("('workspace/l', '2', '..'), ('workspace/l/x', '0', '')"),
            "Not a directory",
        ),
        (
            tar("('workspace/l', '2', '..'), ('workspace/h', '1', 'workspace/l/in.tar')"),
            "Not a directory",
        ),
        (tar("('workspace/d', '3', '')"), "device"),
        (tar(""), "empty"),
        (good[..1536].to_vec(), "cut short"),
        (good[..700].to_vec(), "cut short"),
        (flipped, "checksum"),
        (Vec::new(), "cut short"),
    ] {
        let error = import(&rig, input).await.unwrap_err();
        assert!(error.contains(why), "{error} lacks {why}");
    }
    assert_eq!(
        rig.sh("ls ..; stat -c %h ../in.tar"),
        "home\nin.tar\nstate\nworkspace\n1\n"
    );
    import(&rig, good).await.unwrap();
    assert_eq!(rig.sh("readlink l; stat -c %h ../home/h"), "/anywhere\n2\n");
}
