//! Keeps the board up to date and on the screen. It sleeps until something changes.

use std::collections::VecDeque;
use std::time::Duration;

use arq_wire::RESET_MODES;
use arq_wire::agent::AgentState;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::board::{Board, Effect, Need, Order, Row};
use super::draw::Painter;
use super::keys::KeyReader;
use super::meters::{self, Readings};
use super::nested;
use crate::auth::{Action, Resource};
use crate::control::command::{Context, ControlServices};
use crate::control::commands::inbox;
use crate::control::commands::summary::{AgentView, state_name};
use crate::engine::{Filter, State};
use crate::model::error::Error;
use crate::model::names::SandboxName;
use crate::sandbox::Sandbox;
use crate::session::{ConnectionContext, Exit, Stream, Terminal};

/// How often the meters are read while anything is at work, and otherwise.
const BUSY_PERIOD: Duration = Duration::from_secs(2);
const QUIET_PERIOD: Duration = Duration::from_secs(60);
/// An idle agent uses a percent or two.
const BUSY_PERCENT: u64 = 5;
/// A sandbox is still `starting` for a moment after the last news of it.
const WHILE_STARTING: Duration = Duration::from_millis(500);
const BETWEEN_FRAMES: Duration = Duration::from_millis(20);
const MAX_ORDERS: usize = 16;

pub async fn run(context: &mut Context<'_>, mut terminal: Terminal) -> Result<(), Error> {
    let (services, connection, runner) = (context.services, context.connection, context.runner);
    let user = &context.caller.user;
    let mut changes = services.inbox.changes(user);
    let (screen_sender, mut screen) = watch::channel(String::new());
    let (mut board, mut painter, mut keys) =
        (Board::default(), Painter::default(), KeyReader::default());
    let (mut own, mut roster, mut readings) = (Vec::<Sandbox>::new(), None, Readings::new());
    let now = Instant::now();
    let (mut read_at, mut is_stale) = (now.checked_sub(QUIET_PERIOD).unwrap_or(now), true);
    let mut orders: VecDeque<Order> = VecDeque::new();
    let mut giving: Option<BoxFuture<'_, Option<String>>> = None;
    let mut metering: Option<BoxFuture<'_, Readings>> = None;
    let mut following: Option<BoxFuture<'_, ()>> = None;
    let (mut followed, mut followed_at) = (None, None);
    loop {
        let latest = changes.borrow_and_update().roster;
        if roster.replace(latest) != Some(latest) || is_stale {
            // A failure that passes must not end `top`.
            match services.sandboxes.list(user, Filter::Owner(user)).await {
                Ok(listed) => own = listed,
                Err(error) => board.notice = Some(error.to_string()),
            }
            inbox::drop_stopped_questions(&own, context);
            is_stale = false;
        }
        refresh(&mut board, &own, &readings, context);
        let chosen = own
            .iter()
            .find(|it| Some(&it.meta.name) == board.choice.as_ref().map(|it| &it.name));
        let wanted = chosen.map(|it| (it.meta.id.clone(), it.state.clone()));
        // A new program shows in a new report, or at the latest at the next reading.
        let news = (
            read_at,
            chosen.and_then(|it| services.inbox.report(&it.meta.id)),
        );
        if wanted != followed || (following.is_none() && Some(&news) != followed_at.as_ref()) {
            if wanted != followed {
                screen_sender.send_replace(String::new());
            }
            following = chosen
                .map(|it| follow_screen(services, connection, it.clone(), &screen_sender).boxed());
            (followed, followed_at) = (wanted, Some(news));
        }
        if giving.is_none() {
            giving = orders
                .pop_front()
                .map(|order| nested::give(runner, connection, order).boxed());
        }
        let client = context.console.hand_over().await;
        let frame = painter.paint(&board, terminal.size);
        if !frame.is_empty() {
            client.output.write(Stream::Stdout, frame.into()).await;
            sleep(BETWEEN_FRAMES).await;
        }
        let is_starting = own.iter().any(|it| it.state == State::Starting);
        let next_reading = read_at + reading_period(&board, &readings, &own);
        tokio::select! {
            input = client.input.read() => {
                let Some(input) = input? else { return Ok(()) };
                for key in keys.read(&input) {
                    match board.press(key) {
                        Some(Effect::Quit) => return Ok(()),
                        Some(Effect::Give(order)) if orders.len() < MAX_ORDERS => orders.push_back(order),
                        Some(Effect::Attach(name)) => {
                            // It would fall behind, as nothing reads it meanwhile.
                            (followed, following) = (None, None);
                            board.notice = attach(&name, &mut terminal, context).await;
                            painter = Painter::default();
                            break;
                        }
                        _ => {}
                    }
                }
            }
            Ok(()) = client.requests.sizes.changed() => terminal.size = *client.requests.sizes.borrow_and_update(),
            Ok(()) = changes.changed() => {}
            Ok(()) = screen.changed() => board.screen = screen.borrow_and_update().clone(),
            () = finish(&mut following) => {}
            notice = finish(&mut giving) => board.notice = notice,
            new = finish(&mut metering) => readings = new,
            () = sleep_until(next_reading), if metering.is_none() => {
                let (own, earlier) = (own.clone(), readings.clone());
                metering = Some(async move { meters::read(&services.sandboxes, &own, &earlier).await }.boxed());
                read_at = Instant::now();
            }
            () = sleep(WHILE_STARTING), if is_starting => is_stale = true,
            () = until_an_age_changes(&board) => {}
        }
    }
}

/// Never returns if there is no work. Cancelling the call loses nothing.
async fn finish<T>(slot: &mut Option<BoxFuture<'_, T>>) -> T {
    let Some(work) = slot else {
        return pending().await;
    };
    let done = work.await;
    *slot = None;
    done
}

fn refresh(board: &mut Board, own: &[Sandbox], readings: &Readings, context: &Context<'_>) {
    let services = context.services;
    let needs = inbox::current(context)
        .into_iter()
        .map(|(sandbox, item)| Need {
            message: item.view(&sandbox, &context.caller.host).message,
            since: item.since(),
            name: sandbox.name,
            matter: item.matter,
        });
    let rows = own.iter().filter(|it| !it.meta.ephemeral).map(|it| {
        let reading = readings
            .get(&it.meta.id)
            .filter(|_| it.state == State::Running);
        Row {
            name: it.meta.name.clone(),
            state: state_name(&it.state),
            agent: AgentView::of(it, services),
            tokens: services.ledger.total_of(&it.meta.id).map(|it| it.total()),
            processor: reading.and_then(|it| it.processor),
            memory: reading.map(|it| it.memory()),
        }
    });
    board.update(needs.collect(), rows.collect());
}

fn reading_period(board: &Board, readings: &Readings, own: &[Sandbox]) -> Duration {
    let is_working = |it: &Row| {
        it.agent
            .as_ref()
            .is_some_and(|it| it.state == AgentState::Working)
    };
    let is_busy = readings
        .values()
        .any(|it| it.processor.is_none_or(|it| it >= BUSY_PERCENT));
    let is_unread =
        |it: &Sandbox| it.state == State::Running && !readings.contains_key(&it.meta.id);
    if is_busy || board.rows.iter().any(is_working) || own.iter().any(is_unread) {
        BUSY_PERIOD
    } else {
        QUIET_PERIOD
    }
}

/// Ages under a minute are in seconds. The readings keep the others near enough.
async fn until_an_age_changes(board: &Board) {
    let agents = board
        .rows
        .iter()
        .filter_map(|it| Some(it.agent.as_ref()?.since));
    let newest = agents.chain(board.needs.iter().map(|it| it.since)).max();
    match newest.is_some_and(|it| Timestamp::now().duration_since(it).as_secs() <= 60) {
        true => sleep(Duration::from_secs(1)).await,
        false => pending().await,
    }
}

/// Ends with the sandbox's program.
async fn follow_screen(
    services: &ControlServices,
    connection: &ConnectionContext,
    sandbox: Sandbox,
    screen: &watch::Sender<String>,
) {
    let show = |text| drop(screen.send_replace(text));
    let following = async {
        let resource = Resource::sandbox(&sandbox.owner, &sandbox.meta.name);
        let permit = connection.identity.authorize(Action::Peek, resource)?;
        let Some(link) = services.sandboxes.link_of(&sandbox).await else {
            return Err(Error::conflict("it is not running"));
        };
        permit
            .while_valid(
                services
                    .sessions
                    .terminals()
                    .follow_screen(&permit, &link, show),
            )
            .await
    };
    if let Err(error) = following.await {
        show(format!("({error})"));
    }
}

/// Returns what to say of it.
async fn attach(
    name: &SandboxName,
    terminal: &mut Terminal,
    context: &mut Context<'_>,
) -> Option<String> {
    let mut request = context.request.clone();
    request.terminal = Some(terminal.clone());
    let client = context.console.hand_over().await;
    let notice = format!("{RESET_MODES}arq: attaching to {name}; Ctrl-] returns to top\r\n");
    client.output.write(Stream::Stdout, notice.into()).await;
    let exit = nested::attach(context.runner, context.connection, request, name, client).await;
    client
        .output
        .write(Stream::Stdout, RESET_MODES.into())
        .await;
    if client.requests.sizes.has_changed().unwrap_or(false) {
        terminal.size = *client.requests.sizes.borrow_and_update();
    }
    match exit {
        Exit::Abandoned | Exit::Status(0) => None,
        _ => Some(format!(
            "The terminal of {name} has ended. Leave top to see why."
        )),
    }
}
