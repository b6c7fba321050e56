use std::fmt;

/// How far an operation had come when it failed, in the order in which it passes the stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Choosing a way: no interface or gateway leads to the peer, or the local link is down.
    Selection,
    /// Resolving the peer's IP address to a device's.
    Address,
    /// Resolving the path to that device. On InfiniBand the subnet manager answers.
    Route,
    /// Connecting: the request got no answer, or could not be made.
    Connect,
    /// The host answered that nothing listens on the port.
    NoListener,
    /// The listener refused, hung up on a tcp hello, or is not the node that was meant.
    Rejected,
    /// Waiting for a credit, a pool, or room at the peer.
    Waiting,
    /// Moving a message on an established connection.
    Transfer,
    /// Connected, but the peer's hello, ACK or reply did not come.
    Silent,
}

impl Stage {
    /// Its name in logs and JSON, such as `no_listener`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Selection => "selection",
            Self::Address => "address",
            Self::Route => "route",
            Self::Connect => "connect",
            Self::NoListener => "no_listener",
            Self::Rejected => "rejected",
            Self::Waiting => "waiting",
            Self::Transfer => "transfer",
            Self::Silent => "silent",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
