//! Recounts a connection's credits from its transfers.

use ulnet_core::ProcessId;

use super::Connection;
use super::transfer::State;

impl Connection {
    pub(crate) fn audit(&self, peer: ProcessId) {
        let count = |test: fn(&State) -> bool| {
            let transfers = self.transfers.iter();
            transfers.filter(|(_, one)| test(&one.state)).count() as u16
        };
        let asking = count(|state| matches!(state, State::Offered) || state.awaits_done(true));
        assert_eq!(
            self.credits.reserved + asking,
            self.params.depth,
            "receives reserved for the answers of {peer}"
        );
        let answering = count(|state| {
            matches!(state, State::Parked { .. } | State::Accepted { .. })
                || state.awaits_done(false)
        });
        // The rest are eager messages that the core has parked.
        assert!(
            self.credits.owed + answering <= self.credits.taken,
            "{peer} is owed a credit that it has not spent"
        );
    }
}
