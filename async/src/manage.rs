//! Looks at a running node, and changes it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ulnet::{Error, ErrorKind, Interface, Net, Nid, Node, ProcessId, Route};

use crate::{AsyncNode, Form};

/// Management. **If dropped** after its first poll, each of these may still take effect.
impl<F: Form> AsyncNode<F> {
    /// Calls `look` on the node's thread, which does nothing else meanwhile. A panic in it is an
    /// error, and the node goes on.
    ///
    /// ```
    /// # fn main() -> Result<(), ulnet::Error> { pollster::block_on(async {
    /// let node = ulnet_async::AsyncNode::spawn(ulnet::Node::builder().build()?)?;
    /// assert_eq!(node.inspect(ulnet::Node::stats).await?.timeouts, 0);
    /// # Ok(()) }) }
    /// ```
    ///
    /// It cannot take the events that futures wait for:
    ///
    /// ```compile_fail,E0596
    /// # async fn f(node: ulnet_async::AsyncNode) {
    /// node.inspect(|node| node.poll()).await;
    /// # }
    /// ```
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let asking = self.shared().ask(|cx| {
            catch_unwind(AssertUnwindSafe(|| look(cx.node)))
                .map_err(|_| Error::new(ErrorKind::InvalidInput, "inspect's closure panicked"))
        });
        asking.await
    }

    /// As [`Node::set`].
    pub async fn set(&self, name: &str, value: i64) -> Result<(), Error> {
        let name = name.to_owned();
        self.change(move |node| node.set(&name, value)).await
    }

    /// As [`Node::set_lazy`].
    pub async fn set_lazy(&self, portal: u32, lazy: bool) -> Result<(), Error> {
        self.change(move |node| node.set_lazy(portal, lazy)).await
    }

    /// As [`Node::add_interface`].
    pub async fn add_interface(&self, interface: Interface) -> Result<(), Error> {
        self.change(|node| node.add_interface(interface)).await
    }

    /// As [`Node::remove_interface`].
    pub async fn remove_interface(&self, nid: Nid) -> Result<(), Error> {
        self.change(move |node| node.remove_interface(nid)).await
    }

    /// As [`Node::add_route`].
    pub async fn add_route(&self, route: Route) -> Result<(), Error> {
        self.change(move |node| node.add_route(route)).await
    }

    /// As [`Node::remove_route`].
    pub async fn remove_route(&self, net: Net, gateway: impl Into<ProcessId>) -> Result<(), Error> {
        let gateway = gateway.into();
        (self.change(move |node| node.remove_route(net, gateway))).await
    }

    async fn change(
        &self,
        act: impl FnOnce(&mut Node) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let asking = self
            .shared()
            .ask(|cx| act(cx.node).map(|()| cx.shared.refresh(cx.node)));
        asking.await
    }
}
