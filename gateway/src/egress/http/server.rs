//! Serves the requests of one connection, and gives up its slot if it is idle while another waits.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::watch;
use tokio::time::sleep;

use super::message::{MAX_HEADERS, ProxyError, Request, Response};
use super::relay::Socket;
use super::slots::Slot;

/// How long a connection keeps a slot that another wants, before its first request and between two.
/// A client that sends just as its connection closes loses that request, so neither is zero.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(3);
const NEXT_REQUEST_GRACE: Duration = Duration::from_secs(1);
/// How much longer it keeps that slot if the client has not read the end of its last answer.
const FLUSH_GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Answering,
    BetweenRequests,
}

/// Keeps the connection in [`Phase::Answering`] until it is dropped.
struct Answering(watch::Sender<Phase>);

impl Answering {
    fn new(phase: &watch::Sender<Phase>) -> Self {
        phase.send_replace(Phase::Answering);
        Self(phase.clone())
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.send_replace(Phase::BetweenRequests);
    }
}

/// Ties [`Answering`] to a response's body, which hyper drops when it has taken the last frame.
struct AnswerBody<B> {
    body: B,
    _answering: Answering,
}

impl<B: Body + Unpin> Body for AnswerBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// `answer` sees every request of the connection. A client that hangs up cancels its request.
pub async fn serve<F>(
    socket: impl Socket,
    header_timeout: Duration,
    slot: &Slot,
    answer: impl Fn(Request) -> F,
) where
    F: Future<Output = Result<Response, ProxyError>>,
{
    let phase = watch::Sender::new(Phase::New);
    let service = service_fn(|request: Request| {
        let answering = Answering::new(&phase);
        let is_connect = request.method() == Method::CONNECT;
        let answer = answer(request);
        async move {
            let mut response = answer.await.unwrap_or_else(ProxyError::into_response);
            let status = response.status();
            let is_upgrade =
                status == StatusCode::SWITCHING_PROTOCOLS || (is_connect && status.is_success());
            if slot.is_wanted() && !is_upgrade {
                response
                    .headers_mut()
                    .insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response.map(|body| AnswerBody {
                body,
                _answering: answering,
            }))
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(header_timeout)
        .max_buf_size(MAX_HEADERS)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = idle_while_wanted(phase.subscribe(), slot) => {}
    }
    // The end of the last answer may still be in hyper's buffer.
    if *phase.borrow() != Phase::New {
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = wanted_after(FLUSH_GRACE, slot) => {}
        }
    }
}

async fn wanted_after(grace: Duration, slot: &Slot) {
    sleep(grace).await;
    slot.wanted().await;
}

async fn idle_while_wanted(mut phase: watch::Receiver<Phase>, slot: &Slot) {
    loop {
        let grace = match *phase.borrow_and_update() {
            Phase::New => Some(FIRST_REQUEST_GRACE),
            Phase::BetweenRequests => Some(NEXT_REQUEST_GRACE),
            Phase::Answering => None,
        };
        let expired = wanted_after(grace.unwrap_or_default(), slot);
        tokio::select! {
            biased;
            _ = phase.changed() => {}
            () = expired, if grace.is_some() => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Either;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::time::Instant;

    use super::*;
    use crate::egress::http::slots::Slots;

    const REQUEST: &str = "GET / HTTP/1.1\r\n\r\n";
    const BODY: usize = 4096;

    /// A client that has sent `text` to a server that takes `delay` over each answer.
    async fn connect(slots: &Slots, text: &str, delay: Duration) -> DuplexStream {
        let slot = slots.acquire().await;
        let (mut client, server) = duplex(BODY / 4);
        tokio::spawn(async move {
            let answer = |_| async move {
                sleep(delay).await;
                Ok(Response::new(Either::Right("#".repeat(BODY).into())))
            };
            serve(server, Duration::from_secs(30), &slot, answer).await;
        });
        client.write_all(text.as_bytes()).await.unwrap();
        client
    }

    async fn read_all(mut client: DuplexStream) -> String {
        let mut text = String::new();
        client.read_to_string(&mut text).await.unwrap();
        text
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_keeps_its_slot_only_until_another_waits() {
        for (sent, grace) in [
            ("", FIRST_REQUEST_GRACE),
            ("GET / HT", FIRST_REQUEST_GRACE),
            (REQUEST, NEXT_REQUEST_GRACE),
            (&format!("{REQUEST}GET / HT"), NEXT_REQUEST_GRACE),
        ] {
            let slots = Slots::new(1);
            let began = Instant::now();
            let reading = tokio::spawn(read_all(connect(&slots, sent, Duration::ZERO).await));
            sleep(Duration::from_millis(10)).await;
            drop(slots.acquire().await);
            assert_eq!(began.elapsed().as_secs(), grace.as_secs(), "{sent:?}");
            reading.await.unwrap();

            let began = Instant::now();
            read_all(connect(&slots, sent, Duration::ZERO).await).await;
            assert_eq!(began.elapsed().as_secs(), 30, "{sent:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_is_finished_and_says_that_it_is_the_last() {
        let slots = Slots::new(1);
        let client = connect(&slots, REQUEST, Duration::from_secs(60)).await;
        let (answer, _) = tokio::join!(read_all(client), slots.acquire());
        assert!(answer.contains("connection: close"), "{answer}");
        assert_eq!(answer.matches('#').count(), BODY);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_reads_gives_up_its_slot() {
        let slots = Slots::new(1);
        let began = Instant::now();
        let _client = connect(&slots, REQUEST, Duration::ZERO).await;
        sleep(Duration::from_millis(10)).await;
        slots.acquire().await;
        assert_eq!(began.elapsed(), NEXT_REQUEST_GRACE + FLUSH_GRACE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_gets_all_of_its_answer() {
        let slots = Slots::new(1);
        let client = connect(&slots, REQUEST, Duration::ZERO).await;
        sleep(Duration::from_millis(10)).await;
        let reading = async {
            sleep(Duration::from_secs(10)).await;
            read_all(client).await
        };
        let (answer, _) = tokio::join!(reading, slots.acquire());
        assert_eq!(answer.matches('#').count(), BODY);
    }
}
