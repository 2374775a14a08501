//! The user's end of a control command: what it prints, in which form, and what it reads.

mod console;
mod progress;
mod table;
mod view;

pub use console::{Console, Format, MAX_TEXT};
pub use table::{Table, hanging};
pub use view::{
    Caller, NoView, View, age, rounded, serialize_time, shortened, time_left, yes_or_no,
};
