//! Values and small tools that every other folder uses. Nothing here imports from another folder.

pub mod digest;
pub mod error;
pub mod git_ref;
pub mod hosts;
pub mod images;
pub mod names;
pub mod pattern;
pub mod receive_pack;
pub mod repository;
pub mod text;
pub mod url_path;
