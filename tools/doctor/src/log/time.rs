//! The clocks that logs use, and how they are brought onto one.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeDelta, Timelike};

pub(super) const SECOND: i64 = 1_000_000;
/// What a log that names no year starts in. It has a 29 February.
pub(super) const NOMINAL_YEAR: i32 = 2000;
const HALF_A_YEAR: i64 = 183 * 86_400 * SECOND;
pub(super) const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    Utc,
    Local,
    /// Local, and counted from [`NOMINAL_YEAR`].
    Yearless,
    Uptime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) clock: Clock,
    pub(crate) micros: i64,
}

pub(super) fn midnight(year: i32, month: u32, day: u32) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year, month, day)?;
    Some(date.and_hms_opt(0, 0, 0)?.and_utc().timestamp_micros())
}

fn civil(micros: i64) -> NaiveDateTime {
    (DateTime::from_timestamp_micros(micros).unwrap_or_default()).naive_utc()
}

/// The same day and time in the year that is nearest to `reference`.
pub(super) fn nearest_year(micros: i64, reference: i64) -> i64 {
    if (micros - reference).abs() < HALF_A_YEAR {
        return micros;
    }
    let (time, year) = (civil(micros), civil(reference).year());
    let in_year = |year| {
        let time = (time.with_year(year)).or_else(|| (time + TimeDelta::days(1)).with_year(year));
        time.map(|time| time.and_utc().timestamp_micros())
    };
    let candidates = (year - 1..=year + 1).filter_map(in_year);
    (candidates.min_by_key(|micros| (micros - reference).abs())).unwrap_or(micros)
}

/// Turns every stamp that has a date into local time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Calendar {
    /// Seconds east of UTC.
    pub(super) offset: i32,
    /// A time that has a year, near which those without one are taken to be.
    pub(super) dated: Option<i64>,
}

impl Calendar {
    /// `None` for an uptime.
    pub(crate) fn local(&self, stamp: Stamp) -> Option<i64> {
        match (stamp.clock, self.dated) {
            (Clock::Uptime, _) => None,
            (Clock::Utc, _) => Some(stamp.micros + i64::from(self.offset) * SECOND),
            (Clock::Yearless, Some(dated)) => Some(nearest_year(stamp.micros, dated)),
            (Clock::Yearless | Clock::Local, _) => Some(stamp.micros),
        }
    }

    pub(crate) fn format(&self, stamp: Stamp) -> String {
        let Some(time) = self.local(stamp).map(civil) else {
            let (seconds, millis) = (stamp.micros / SECOND, stamp.micros % SECOND / 1000);
            return format!("boot+{seconds}.{millis:03}");
        };
        let date = match self.dated {
            Some(_) => time.date().to_string(),
            None => format!("{} {:02}", MONTHS[time.month0() as usize], time.day()),
        };
        let (hour, minute, second) = (time.hour(), time.minute(), time.second());
        format!("{date} {hour:02}:{minute:02}:{second:02}")
    }
}

/// Reads a zone like `+02:00`, as seconds east of UTC.
pub fn utc_offset(text: &str) -> Result<i32, &'static str> {
    let read = || {
        let (sign, time) = text.split_at_checked(1)?;
        let sign = ["-", "", "+"].iter().position(|&one| one == sign)? as i32 - 1;
        // `date +%z` has no colon.
        let packed = time.split_at_checked(2).filter(|_| time.len() == 4);
        let (hours, minutes) = time.split_once(':').or(packed).unwrap_or((time, "0"));
        let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
        (hours <= 14 && minutes < 60).then(|| sign * 60 * (60 * hours as i32 + minutes as i32))
    };
    read().ok_or("write it like +02:00 or -05:00")
}

#[cfg(test)]
mod tests {
    use super::utc_offset;

    #[test]
    fn an_offset_is_read_with_and_without_its_colon() {
        let read = ["+05:30", "+0530", "-0800", "-8", "+2:00"].map(utc_offset);
        assert_eq!(read, [19_800, 19_800, -28_800, -28_800, 7200].map(Ok));
        let wrong = ["0530", "+530", "+0560", "+15:00", "+", ""];
        assert!(wrong.into_iter().all(|text| utc_offset(text).is_err()));
    }
}
