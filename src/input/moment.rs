//! Times as people type them.

use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::{SignedDuration, Timestamp};
use netdoc_core::util::units::{self, ValueError};

use crate::failure::Usage;
use crate::render::time;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TypedTime {
    kind: Kind,
    /// The precision of the typed time: one minute for `03:12`.
    unit: SignedDuration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Kind {
    Now(Timestamp),
    Exact(Timestamp),
    Local(DateTime),
    TimeOfDay(Time),
}

/// A period that includes `start` and excludes `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Moment {
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
}

impl FromStr for TypedTime {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let error = || {
            ValueError::new(
                "netdoc does not know this time format",
                "03:12, '2026-12-24 03:12', 2026-12-24T03:12:00Z or '20m ago'",
            )
        };
        let clock = text
            .rsplit([' ', 'T'])
            .find(|part| part.contains(':'))
            .and_then(|part| part.split(['+', '-']).next());
        let unit = match clock {
            Some(clock) if clock.contains('.') => SignedDuration::from_micros(1),
            Some(clock) if clock.matches(':').count() == 1 => SignedDuration::from_mins(1),
            None if text.parse::<Date>().is_ok() => SignedDuration::from_hours(24),
            _ => SignedDuration::from_secs(1),
        };
        let time_of_day = |text: &str| {
            ["%H:%M", "%H:%M:%S", "%H:%M:%S%.f"]
                .iter()
                .find_map(|form| Time::strptime(form, text).ok())
        };
        let kind = if let Some(age) = text.strip_suffix("ago") {
            Kind::Exact(
                Timestamp::now().checked_sub(units::duration(age.trim())?).map_err(|_| error())?,
            )
        } else if text == "now" {
            Kind::Now(Timestamp::now())
        } else if let Some(seconds) = text.strip_prefix('@') {
            Kind::Exact(
                seconds
                    .parse()
                    .ok()
                    .and_then(|unix_s| Timestamp::from_second(unix_s).ok())
                    .ok_or_else(error)?,
            )
        } else if let Some((day, clock)) =
            text.rsplit_once(' ').and_then(|(day, clock)| Some((named_day(day)?, clock)))
        {
            Kind::Local(day.to_datetime(time_of_day(clock).ok_or_else(error)?))
        } else {
            let exact = text.replace(" UTC", "Z").parse().ok().map(Kind::Exact);
            let local = || text.parse().ok().map(Kind::Local);
            exact
                .or_else(|| time_of_day(text).map(Kind::TimeOfDay))
                .or_else(local)
                .ok_or_else(error)?
        };
        Ok(Self { kind, unit })
    }
}

/// `today`, `yesterday`, or a date without a year, such as `Dec 24`, which means the latest one.
fn named_day(text: &str) -> Option<Date> {
    let today = time::local_zone().to_datetime(Timestamp::now()).date();
    let in_year = |year: i16| Date::strptime("%Y %b %d", format!("{year} {text}")).ok();
    match text {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        _ => {
            in_year(today.year()).filter(|day| *day <= today).or_else(|| in_year(today.year() - 1))
        }
    }
}

impl TypedTime {
    pub(crate) fn is_now(&self) -> bool {
        matches!(self.kind, Kind::Now(_))
    }

    pub(crate) fn is_time_of_day(&self) -> bool {
        matches!(self.kind, Kind::TimeOfDay(_))
    }

    /// The periods that the typed time can mean, where `moment` is the first. When summer time ends,
    /// a local time without an offset occurs twice.
    pub(crate) fn occurrences(&self, moment: Moment) -> Vec<Moment> {
        let zone = time::local_zone();
        let is_local = matches!(self.kind, Kind::Local(_) | Kind::TimeOfDay(_));
        let later = zone.to_ambiguous_timestamp(zone.to_datetime(moment.start)).later().ok();
        let second = later
            .filter(|start| is_local && *start != moment.start)
            .and_then(|start| Some(Moment { start, end: start.checked_add(self.unit).ok()? }));
        [moment].into_iter().chain(second).collect()
    }

    /// Like `before`, but a time of day outside the recording gets the date nearest to the recording.
    pub(crate) fn near(&self, start: Timestamp, end: Timestamp) -> Result<Moment, Usage> {
        let earlier = self.before(end)?;
        let later = self.before(end.checked_add(SignedDuration::from_hours(24)).unwrap_or(end))?;
        let is_nearer = later.start.duration_since(end) < start.duration_since(earlier.end);
        Ok(if is_nearer { later } else { earlier })
    }

    /// A time of day means its last occurrence up to `end`, the end of the recording.
    pub(crate) fn before(&self, end: Timestamp) -> Result<Moment, Usage> {
        let in_zone = |local: DateTime| time::local_zone().to_timestamp(local);
        let start = || match self.kind {
            Kind::Now(exact) | Kind::Exact(exact) => Ok(exact),
            Kind::Local(local) => in_zone(local),
            Kind::TimeOfDay(time) => {
                let day = time::local_zone().to_datetime(end).date();
                let on_that_day = in_zone(day.to_datetime(time))?;
                if on_that_day <= end {
                    Ok(on_that_day)
                } else {
                    in_zone(day.yesterday()?.to_datetime(time))
                }
            }
        };
        let end_after = |start: Timestamp| match self.kind {
            // A day has 23 or 25 hours when summer time begins or ends.
            Kind::Local(local) if self.unit == SignedDuration::from_hours(24) => {
                in_zone(local.date().tomorrow()?.to_datetime(Time::midnight()))
            }
            _ => start.checked_add(self.unit),
        };
        let moment = start().and_then(|start| Ok(Moment { start, end: end_after(start)? }));
        moment.map_err(|_| Usage("that time is out of range".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_names_its_moment_and_how_exact_it_is() {
        let local = |text: &str| time::local_zone().to_timestamp(text.parse().unwrap()).unwrap();
        let end = local("2026-12-24 05:00");
        for (typed, start, seconds) in [
            ("03:12", local("2026-12-24 03:12"), 60),
            ("3:12:05", local("2026-12-24 03:12:05"), 1),
            ("23:50", local("2026-12-23 23:50"), 60),
            ("2026-12-20 03:12", local("2026-12-20 03:12"), 60),
            ("2026-12-20", local("2026-12-20"), 86_400),
            ("2026-12-20T03:12:00+01:00", "2026-12-20T02:12:00Z".parse().unwrap(), 1),
            ("2026-12-20 03:12 UTC", "2026-12-20T03:12:00Z".parse().unwrap(), 60),
            ("@86400", "1970-01-02T00:00:00Z".parse().unwrap(), 1),
            ("2026-12-20T03:12:00.5Z", "2026-12-20T03:12:00.5Z".parse().unwrap(), 0),
        ] {
            let moment = typed.parse::<TypedTime>().expect(typed).before(end).unwrap();
            assert_eq!(
                (moment.start, moment.end.duration_since(moment.start).as_secs()),
                (start, seconds),
                "{typed}"
            );
        }
        let start = local("2026-12-24 04:00");
        for (typed, near) in [("05:10", "2026-12-24 05:10"), ("03:00", "2026-12-24 03:00")] {
            assert_eq!(
                typed.parse::<TypedTime>().unwrap().near(start, end).unwrap().start,
                local(near)
            );
        }
        for (typed, clock) in [("today 03:12", "03:12:00"), ("Jan  2 03:12:05", "03:12:05")] {
            let moment = typed.parse::<TypedTime>().expect(typed).before(end).unwrap();
            assert_eq!(time::local_zone().to_datetime(moment.start).time().to_string(), clock);
        }
        let before = Timestamp::now();
        let ago = "20m ago".parse::<TypedTime>().unwrap().before(end).unwrap().start
            + SignedDuration::from_mins(20);
        assert!(before <= ago && ago <= Timestamp::now());
        for bad in ["", "25:00", "noon", "12/24/2026", "x ago"] {
            assert!(bad.parse::<TypedTime>().is_err(), "{bad}");
        }
    }
}
