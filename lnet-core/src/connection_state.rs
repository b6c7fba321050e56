//! What the core knows of a path's connections, which its LND makes.

use std::time::Duration;

use crate::{Error, Stage, Time};

/// A connection that ends sooner does not show that its peer is well.
const PROBATION: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct ConnectionState {
    /// Messages wait for the LND to connect.
    is_wanted: bool,
    /// Why the last attempt failed, or where this one stands.
    obstacle: Option<Error>,
    is_connected: bool,
    /// When a connection that we wanted was made, and how many had closed early before it.
    opened: Option<(Time, u32)>,
}

/// An address or path that does not resolve may only want a subnet manager that is being replaced.
/// Any other failure is an answer.
pub(crate) fn may_pass(cause: &Error) -> bool {
    matches!(cause.stage(), Some(Stage::Address | Stage::Route))
}

impl ConnectionState {
    pub(crate) fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// A message waits. `obstacle` is why the path backs off, if it does.
    pub(crate) fn want(&mut self, obstacle: Option<Error>) {
        if !std::mem::replace(&mut self.is_wanted, true) {
            self.obstacle = obstacle;
        }
    }

    /// An earlier answer from the peer says nothing of a new attempt.
    pub(crate) fn attempt_started(&mut self) {
        self.obstacle.take_if(|cause| !may_pass(cause));
    }

    pub(crate) fn held_up(&mut self, cause: Error) {
        (self.is_wanted, self.obstacle) = (true, Some(cause));
    }

    /// Returns whether it was not connected before.
    pub(crate) fn connected(&mut self, now: Time, early_closes: u32) -> bool {
        self.obstacle = None;
        if std::mem::take(&mut self.is_wanted) {
            self.opened = Some((now, early_closes));
        }
        !std::mem::replace(&mut self.is_connected, true)
    }

    /// If the connection has closed early, returns how many in a row have.
    pub(crate) fn disconnected(&mut self, now: Time) -> Option<u32> {
        let (since, earlier) = std::mem::take(self).opened?;
        (now < since + PROBATION).then(|| earlier.saturating_add(1))
    }

    /// What a message that waits for the connection is held up by, as the end of "it timed out ...".
    pub(crate) fn delay(&self) -> Option<(Stage, String)> {
        self.is_wanted.then(|| match &self.obstacle {
            Some(cause) => (
                cause.stage().unwrap_or(Stage::Connect),
                format!("while connecting: {cause}"),
            ),
            None => (
                Stage::Connect,
                "while connecting: no answer yet; the peer is stopped or unreachable".into(),
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{id, unreachable};

    #[test]
    fn only_a_connection_that_we_wanted_counts_as_closed_early() {
        let mut state = ConnectionState::default();
        for (is_wanted, lasted, expected) in [(true, 0, Some(3)), (true, 1, None), (false, 0, None)]
        {
            is_wanted.then(|| state.want(None));
            assert!(state.connected(Time(0), 2));
            assert_eq!(state.disconnected(Time(0) + PROBATION * lasted), expected);
        }
    }

    #[test]
    fn a_new_attempt_keeps_only_an_obstacle_that_may_pass() {
        for (stage, kept) in [
            (Stage::Route, Stage::Route),
            (Stage::NoListener, Stage::Connect),
        ] {
            let mut state = ConnectionState::default();
            state.held_up(unreachable().at(stage, id("7@tcp")));
            state.attempt_started();
            assert_eq!(state.delay().unwrap().0, kept);
        }
    }
}
