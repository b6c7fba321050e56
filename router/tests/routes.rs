//! When a route is up, and when its gateway is pinged.

use std::time::Duration;

use ulnet_router::{GatewayChecks, GatewayReport, NetStatus, Reach, Route, RouteTable};
use ulnet_types::{ErrorKind, Net, ProcessId, Time, error};

const CHECKS: GatewayChecks = GatewayChecks {
    interval: Duration::from_secs(60),
    interval_while_down: Duration::from_secs(4),
    before_use: false,
    far_side: true,
};

fn gateway(host: u8) -> ProcessId {
    format!("192.0.2.{host}@tcp").parse().unwrap()
}

fn net(number: u8) -> Net {
    format!("o2ib{number}").parse().unwrap()
}

fn table(routes: &[Route]) -> RouteTable {
    let mut table = RouteTable::default();
    for &route in routes {
        table.add(route, &Reach::Possible, CHECKS).unwrap();
    }
    table
}

fn report(is_router: bool, far_side: &[bool]) -> GatewayReport {
    let far = "198.51.100.1@o2ib1".parse().unwrap();
    GatewayReport {
        is_router,
        counts_hops: false,
        interfaces: far_side
            .iter()
            .map(|&is_up| (far, [NetStatus::Down, NetStatus::Up][usize::from(is_up)]))
            .collect(),
    }
}

#[test]
fn routes_are_found_by_network_in_the_order_they_were_added() {
    let routes = [(2, 9), (1, 5), (2, 3)].map(|(to, by)| Route::new(net(to), gateway(by)));
    let mut table = table(&routes);
    assert!(table.gateways_to(net(2)).eq([gateway(9), gateway(3)]));
    assert!(!table.leads_to(net(3)));
    assert!(table.add(routes[0], &Reach::Possible, CHECKS).is_err());
    table.remove(net(2), gateway(9)).unwrap();
    assert!(table.remove(net(2), gateway(9)).is_err());
    assert!(!table.is_gateway(gateway(9)) && table.is_gateway(gateway(3)));
}

#[test]
fn a_route_follows_what_its_gateway_reports() {
    let route = Route::new(net(1), gateway(1));
    for (route, report, why) in [
        (route, report(true, &[true]), None),
        (route, report(true, &[false, true]), None),
        (route, report(true, &[]), None),
        (route, report(false, &[true]), Some("routing off")),
        (route, report(true, &[false]), Some("reports o2ib1 down")),
        (route.hops(1), report(true, &[]), Some("hop count is 1")),
    ] {
        let (mut table, is_elsewhere) = (table(&[route]), report.interfaces.is_empty());
        table.take_report(route.gateway, report);
        assert_eq!(table.review(0, &Reach::Possible, CHECKS), why.is_some());
        let info = &table.all()[0];
        assert_eq!(info.multi_hop, is_elsewhere);
        match (&info.status, why) {
            (Err(cause), Some(why)) => assert!(cause.to_string().contains(why), "{cause}"),
            (status, _) => assert!(status.is_ok() && why.is_none(), "{status:?}"),
        }
    }
}

#[test]
fn an_outage_is_counted_once() {
    let mut table = table(&[Route::new(net(1), gateway(1))]);
    let down = Reach::Down(error(ErrorKind::Unreachable, "no answer"));
    let reviews = [&down, &Reach::NoInterface, &Reach::Possible, &down];
    let changes = reviews.map(|reach| table.review(0, reach, CHECKS));
    assert_eq!(changes, [true, false, true, true]);
    assert_eq!(table.all()[0].outages, 2);
}

#[test]
fn a_route_that_is_checked_before_use_waits_for_an_answer() {
    let (mut table, route) = (RouteTable::default(), Route::new(net(1), gateway(1)));
    let checks = GatewayChecks {
        before_use: true,
        ..CHECKS
    };
    table.add(route, &Reach::Possible, checks).unwrap();
    assert!(table.all()[0].status.is_err());
    table.take_report(route.gateway, report(true, &[true]));
    assert!(table.review(0, &Reach::Possible, checks) && table.all()[0].status.is_ok());
}

#[test]
fn a_gateway_is_pinged_once_for_all_its_routes_and_sooner_while_one_is_down() {
    let mut table = table(&[1, 2].map(|to| Route::new(net(to), gateway(1))));
    let at = |seconds| Time(0) + Duration::from_secs(seconds);
    let due = |table: &mut RouteTable, now| table.take_due(at(now), CHECKS, || 0.75);
    assert_eq!(due(&mut table, 0), (vec![gateway(1)], at(45)));
    assert_eq!(due(&mut table, 44), (vec![], at(45)));
    assert_eq!(due(&mut table, 45), (vec![gateway(1)], at(90)));
    table.review(1, &Reach::NoInterface, CHECKS);
    assert_eq!(due(&mut table, 46), (vec![], at(48)));
}

#[test]
fn a_gateway_that_only_hears_nothing_beyond_it_is_a_last_resort() {
    for (far, status, is_up, is_last_resort) in [
        (1, NetStatus::Up, true, false),
        (1, NetStatus::Unanswered, true, true),
        (1, NetStatus::Silent, false, true),
        (1, NetStatus::Down, false, false),
        (2, NetStatus::Up, true, false),
        (2, NetStatus::Down, true, true),
    ] {
        let mut table = table(&[Route::new(net(far), gateway(1))]);
        let mut report = report(true, &[true]);
        report.interfaces[0].1 = status;
        table.take_report(gateway(1), report);
        table.review(0, &Reach::Possible, CHECKS);
        let route = &table.all()[0];
        assert_eq!(
            (route.status.is_ok(), route.is_last_resort),
            (is_up, is_last_resort)
        );
    }
}
