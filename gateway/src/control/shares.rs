//! Bounds how many control commands one user runs at once, and with that their buffers, and how
//! many they begin in a second.

use std::any::TypeId;
use std::time::Duration;

use crate::model::error::Error;
use crate::model::names::UserName;
use crate::runtime::{Pace, Share, ShareGuard};

const MAX_RUNNING: usize = 16;
/// Those that run and those that wait for their turn, together.
const MAX_ADMITTED: usize = 256;
pub const MAX_LASTING: usize = 128;
/// How many commands may begin in a burst, and then in each [`BURST_PERIOD`]. One that then finds
/// its share used up counts too, or a client that retries would spin on refusals.
const BURST: u32 = 500;
const BURST_PERIOD: Duration = Duration::from_secs(10);

/// How long a command may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Span {
    /// It ends by itself, so one that finds the share used up waits.
    Bounded,
    /// It waits for the user or for a program, so one that finds the share used up is refused.
    Lasting,
    /// It lasts, and shows a main terminal, whose modes it must reset before it ends.
    Attached,
}

/// A user, and the type of a command.
type Key = (UserName, TypeId);

/// A share for each user and each kind of command, so that no number of `watch`es or slow `new`s
/// holds up even their own user's `rm`.
pub struct CommandShares {
    pace: Pace<Key>,
    running: Share<Key>,
    admitted: Share<Key>,
    lasting: Share<Key>,
}

/// One command's part of its user's share, given back on drop.
pub struct CommandSlot {
    _admitted: ShareGuard,
    _running: Option<ShareGuard>,
}

impl Default for CommandShares {
    fn default() -> Self {
        Self {
            pace: Pace::new(BURST, BURST_PERIOD),
            running: Share::new(MAX_RUNNING),
            admitted: Share::new(MAX_ADMITTED),
            lasting: Share::new(MAX_LASTING),
        }
    }
}

impl CommandShares {
    /// Makes room for one of the user's commands of the type `C`.
    pub async fn admit<C: 'static>(
        &self,
        user: &UserName,
        span: Span,
    ) -> Result<CommandSlot, Error> {
        let key = (user.clone(), TypeId::of::<C>());
        self.pace.wait(&key).await;
        let (share, limit) = match span {
            Span::Bounded => (&self.admitted, MAX_ADMITTED),
            Span::Lasting | Span::Attached => (&self.lasting, MAX_LASTING),
        };
        let admitted = share.try_acquire(&key).ok_or_else(|| {
            Error::limit(format!("you have {limit} such commands under way"))
                .with_hint("end some, or try again later")
        })?;
        let running = match span {
            Span::Bounded => Some(self.running.acquire(&key).await),
            Span::Lasting | Span::Attached => None,
        };
        Ok(CommandSlot {
            _admitted: admitted,
            _running: running,
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::model::error::ErrorKind;

    struct Log;
    struct Remove;

    /// `None` if it would have to wait.
    fn admit<C: 'static>(
        shares: &CommandShares,
        user: &str,
        span: Span,
    ) -> Option<Result<CommandSlot, ErrorKind>> {
        let admitted = shares
            .admit::<C>(&user.parse().unwrap(), span)
            .now_or_never();
        admitted.map(|it| it.map_err(|error| error.kind()))
    }

    #[test]
    fn a_command_past_its_share_waits_and_holds_up_no_other_kind_or_user() {
        let shares = CommandShares::default();
        let log = |user| admit::<Log>(&shares, user, Span::Bounded);
        let mut running: Vec<_> = (0..MAX_RUNNING).map(|_| log("alice").unwrap()).collect();
        assert!(log("alice").is_none());
        assert!(matches!(log("bob"), Some(Ok(_))));
        assert!(matches!(
            admit::<Remove>(&shares, "alice", Span::Bounded),
            Some(Ok(_))
        ));
        running.pop();
        assert!(matches!(log("alice"), Some(Ok(_))));
    }

    #[test]
    fn the_queue_has_an_end_and_one_who_leaves_it_makes_room() {
        let shares = CommandShares::default();
        let alice = "alice".parse().unwrap();
        let mut held = Vec::new();
        for _ in 0..MAX_ADMITTED {
            let mut admitting = Box::pin(shares.admit::<Log>(&alice, Span::Bounded));
            held.push((admitting.as_mut().now_or_never(), admitting));
        }
        let log = || admit::<Log>(&shares, "alice", Span::Bounded);
        assert!(matches!(log(), Some(Err(ErrorKind::Limit))));
        held.pop();
        assert!(log().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_one_kind_is_slowed_and_holds_up_no_other_kind_or_user() {
        let shares = CommandShares::default();
        let alice = "alice".parse().unwrap();
        let began = tokio::time::Instant::now();
        for _ in 0..550 {
            shares.admit::<Log>(&alice, Span::Bounded).await.unwrap();
        }
        assert_eq!(began.elapsed(), Duration::from_secs(1));
        assert!(admit::<Log>(&shares, "alice", Span::Bounded).is_none());
        assert!(admit::<Log>(&shares, "bob", Span::Bounded).is_some());
        assert!(admit::<Remove>(&shares, "alice", Span::Bounded).is_some());
    }

    #[test]
    fn unanswered_questions_are_bounded_and_leave_room_for_a_forced_removal() {
        let shares = CommandShares::default();
        let remove = |span| admit::<Remove>(&shares, "alice", span).unwrap();
        let _asking: Vec<_> = (0..MAX_LASTING).map(|_| remove(Span::Lasting)).collect();
        assert!(matches!(remove(Span::Lasting), Err(ErrorKind::Limit)));
        assert!(remove(Span::Bounded).is_ok());
    }
}
