//! Sizes, durations and addresses, read as Docker's users write them.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Bytes. Every suffix is binary, as with Docker: `512m`, `512MB` and `512MiB` are the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

/// Below this the engine's own helper, or the guest, cannot start.
pub const MIN_MEMORY: Size = Size(16 << 20);
/// A smaller `disk` has most likely lost its unit, and would stop every sandbox.
pub const MIN_DISK: Size = Size(16 << 20);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("{text:?} is not a size; write it like \"512MiB\" or \"2g\"");
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let shift = match unit {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return Err(bad()),
        };
        let bytes = number.trim().parse::<f64>().map_err(|_| bad())? * (1u64 << shift) as f64;
        (0.0..1e18)
            .contains(&bytes)
            .then_some(Self(bytes as u64))
            .ok_or_else(bad)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        write!(f, "{}{unit}", (amount * 10.0).round() / 10.0)
    }
}

/// A number of processors, in thousandths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpus(u32);

impl Cpus {
    pub const fn whole(count: u32) -> Self {
        Self(count * 1000)
    }

    pub fn thousandths(self) -> u32 {
        self.0
    }
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<f64>() {
            Ok(count) if (0.01..=4096.0).contains(&count) => {
                Ok(Self((count * 1000.0).round() as u32))
            }
            _ => Err(format!(
                "{text:?} is not a number of CPUs; write it like 2 or 0.5"
            )),
        }
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f64::from(self.0) / 1000.0).fmt(f)
    }
}

impl Serialize for Cpus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_u32(self.0 / 1000),
            _ => serializer.serialize_f64(f64::from(self.0) / 1000.0),
        }
    }
}

/// A duration above zero, short enough to add to any instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period(pub Duration);

impl Period {
    /// When it ends, if it begins now.
    pub fn end(self) -> jiff::Timestamp {
        jiff::Timestamp::now() + self.0
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
        // Lower case, or `5M` would be five months.
        match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
            Ok(period) if !period.is_zero() && period <= TEN_YEARS => Ok(Self(period)),
            _ => Err(format!(
                "{text:?} is not a duration above zero with a unit; write it like \"90s\" or \"2h\""
            )),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// An address to listen on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numeric = text.trim().replace("localhost:", "127.0.0.1:");
        numeric.parse().map(Self).map_err(|_| {
            format!("{text:?} is not an address and port; write it like \"127.0.0.1:2222\" or \"[::]:2222\"")
        })
    }
}

macro_rules! deserialize_by_parsing {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                // A bare number is parsed too, so that the error can show the right spelling.
                let text = match toml::Value::deserialize(deserializer)? {
                    toml::Value::String(text) => text,
                    other => other.to_string(),
                };
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
deserialize_by_parsing!(Size, Cpus, Period, Address);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelled() {
        for text in ["512m", "512MiB", "512 MB", "0.5g", "536870912"] {
            assert_eq!(text.parse(), Ok(Size(512 << 20)), "{text}");
        }
        for text in ["", "m", "-1m", "1x", "inf", "1e3", "1,5g"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!(Size(1536 << 20).to_string(), "1.5GiB");
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!("1h30M".parse(), Ok(Period(Duration::from_secs(5400))));
        assert!("30".parse::<Period>().is_err());
        assert!("0s".parse::<Period>().is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn whole_sizes_parse_exactly(n in 0u64..1 << 20, unit in 0usize..4) {
            prop_assert_eq!(format!("{n}{}", ["b", "K", "MiB", "gb"][unit]).parse(), Ok(Size(n << (10 * unit))));
        }
    }
}
