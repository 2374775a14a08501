//! The links of Git LFS that the gateway keeps for one sandbox, which gets only their ids.

use hyper::header::HeaderMap;
use hyper::{Method, Uri};
use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::repository::Repository;

/// Enough for two of the largest batches.
const MAX_LINKS: usize = 4000;

/// No `Debug`: it is a secret.
#[derive(Clone)]
pub struct Link {
    pub repository: Repository,
    pub method: Method,
    pub url: Uri,
    pub headers: HeaderMap,
    pub object: Object,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Object {
    pub oid: String,
    pub size: u64,
}

/// The latest, by their random ids.
pub struct Links(Mutex<LruCache<String, Link>>);

impl Default for Links {
    fn default() -> Self {
        Self(Mutex::new(LruCache::unbounded()))
    }
}

impl Links {
    pub fn add(&self, link: Link) -> String {
        let (id, mut links) = (format!("{:032x}", rand::random::<u128>()), self.0.lock());
        links.put(id.clone(), link);
        if links.len() > MAX_LINKS {
            links.pop_lru();
        }
        id
    }

    pub fn get(&self, id: &str) -> Option<Link> {
        self.0.lock().get(id).cloned()
    }
}
