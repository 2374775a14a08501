//! Sessions and forwards on fakes and a paused clock.

mod containers;
mod sandboxes;
