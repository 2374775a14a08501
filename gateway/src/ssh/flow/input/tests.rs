//! Where unread input goes, and who pays for it.

use futures_util::FutureExt;

use super::*;

const MIB: u64 = 1 << 20;

struct Rig {
    budgets: InputBudgets,
    _dir: tempfile::TempDir,
}

impl Rig {
    /// Each user may spool `share` MiB.
    fn new(share: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let budgets = InputBudgets::new(dir.path(), share * MIB * SPOOL_SHARES);
        Self { budgets, _dir: dir }
    }

    /// A channel on a connection of its own.
    fn channel(&self, user: &str) -> (InputSender, InputReceiver) {
        self.budgets.connection(&user.parse().unwrap()).channel()
    }
}

fn piece(number: u64) -> Vec<u8> {
    vec![number as u8; MIB as usize]
}

/// Pushes numbered pieces until the queue is full, and returns how many it took.
async fn fill(sender: &InputSender) -> u64 {
    let mut count = 0;
    while count < 100 && sender.try_push(&piece(count)).await {
        count += 1;
    }
    count
}

async fn read_piece(receiver: &mut InputReceiver) -> Vec<u8> {
    let mut piece = Vec::new();
    while piece.len() < MIB as usize {
        piece.extend_from_slice(&receiver.read().await.unwrap().unwrap());
    }
    piece
}

#[tokio::test]
async fn a_full_queue_waits_and_keeps_the_order() {
    let rig = Rig::new(6);
    let (sender, mut receiver) = rig.channel("alice");
    assert_eq!(fill(&sender).await, 8 + 6);
    assert!(sender.push(&piece(14)).now_or_never().is_none());

    let writing = async {
        for number in 14..40 {
            sender.push(&piece(number)).await;
        }
        sender.end();
    };
    let reading = async {
        for number in 0..40 {
            assert!(read_piece(&mut receiver).await == piece(number), "{number}");
        }
        assert_eq!(receiver.read().await.unwrap(), None);
    };
    tokio::join!(writing, reading);
    assert_eq!(sender.0.memory.used(), 0);
    assert_eq!(rig.budgets.spool.used(), 0);
}

#[tokio::test]
async fn one_users_connections_share_one_budget_and_leave_anothers_whole() {
    let rig = Rig::new(2);
    let stalled: Vec<_> = (0..20).map(|_| rig.channel("alice")).collect();
    let mut taken = Vec::new();
    for (sender, _) in &stalled {
        taken.push(fill(sender).await);
    }
    // The first fills her spool, sixteen her memory, and the rest get the one packet that any may.
    assert_eq!(taken, [&[8 + 2][..], &[8; 15], &[1; 4]].concat());
    let (bobs, _reader) = rig.channel("bob");
    assert_eq!(fill(&bobs).await, 8 + 2);

    drop(stalled);
    let (again, _reader) = rig.channel("alice");
    assert_eq!(fill(&again).await, 8 + 2);
}

#[tokio::test]
async fn a_reader_that_stays_behind_is_charged_only_for_its_backlog() {
    let rig = Rig::new(12);
    let (sender, mut receiver) = rig.channel("alice");
    let backlog = fill(&sender).await;
    for number in 0..backlog - 6 {
        assert!(read_piece(&mut receiver).await == piece(number));
    }
    for number in backlog..backlog + 30 {
        assert!(sender.try_push(&piece(number)).await, "{number}");
        assert!(read_piece(&mut receiver).await == piece(number - 6));
    }
}

#[tokio::test]
async fn a_read_that_is_cancelled_loses_nothing() {
    let rig = Rig::new(1);
    let (sender, mut receiver) = rig.channel("alice");
    let count = fill(&sender).await;
    sender.end();
    let mut all = Vec::new();
    loop {
        let data = match receiver.read().now_or_never() {
            Some(data) => data,
            None => receiver.read().await,
        };
        let Some(data) = data.unwrap() else { break };
        all.extend_from_slice(&data);
    }
    assert!(all == (0..count).flat_map(piece).collect::<Vec<u8>>());
}
