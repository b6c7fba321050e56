//! Which servers each client of a test loads (Lustre: `conrpc.c`).

use super::TestPlan;

/// Neither number of `distribute` may be zero.
impl TestPlan {
    /// The servers of the client with this number, out of `all`.
    pub(super) fn servers_of<T: Copy>(&self, client: usize, all: &[T]) -> Vec<T> {
        let (sharing, shared) = (self.distribute.0 as usize, self.distribute.1 as usize);
        let first = client / sharing * shared;
        (first..first + shared)
            .map(|at| all[at % all.len()])
            .collect()
    }

    /// How many requests a server should be ready for, given the sizes of the groups.
    pub(super) fn buffer_hint(&self, clients: usize, servers: usize) -> i32 {
        let (sharing, shared) = (self.distribute.0 as usize, self.distribute.1 as usize);
        let sets = clients.div_ceil(sharing).div_ceil(servers.div_ceil(shared));
        let hint = sets as u64 * sharing as u64 * u64::from(self.concurrency);
        i32::try_from(hint).unwrap_or(i32::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(a: usize, b: usize, concurrency: u32) -> TestPlan {
        TestPlan {
            batch: String::new(),
            from: String::new(),
            to: String::new(),
            loops: -1,
            concurrency,
            distribute: (a as u32, b as u32),
            brw: None,
        }
    }

    fn table(a: usize, b: usize, clients: usize, servers: usize) -> Vec<Vec<usize>> {
        let (plan, all) = (plan(a, b, 1), Vec::from_iter(0..servers));
        (0..clients)
            .map(|client| plan.servers_of(client, &all))
            .collect()
    }

    #[test]
    fn sets_of_clients_take_consecutive_servers_and_wrap_round() {
        assert_eq!(table(1, 1, 5, 2), [[0], [1], [0], [1], [0]]);
        assert_eq!(
            table(3, 2, 6, 4),
            [[0, 1], [0, 1], [0, 1], [2, 3], [2, 3], [2, 3]]
        );
        assert_eq!(table(1, 2, 3, 3), [[0, 1], [2, 0], [1, 2]]);
        assert_eq!(table(9, 3, 2, 3), [[0, 1, 2], [0, 1, 2]]);
    }

    #[test]
    fn the_hint_counts_the_clients_that_share_a_server() {
        let hint = |a, b, clients, servers, concurrency| {
            plan(a, b, concurrency).buffer_hint(clients, servers)
        };
        assert_eq!(hint(1, 1, 1, 1, 1), 1);
        assert_eq!(hint(1, 1, 5, 2, 8), 24);
        assert_eq!(hint(3, 2, 6, 4, 2), 6);
        assert_eq!(hint(u32::MAX as usize, 1, 2, 1, 1024), i32::MAX);
    }
}
