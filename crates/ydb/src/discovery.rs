//! The Discovery service: one endpoint, at the address that the client has just used.

use crate::NODE_ID;
use crate::call::Call;
use crate::rpc::{Answer, Reply, Request, answer, check_database};
use http::uri::Authority;
use weir_engine::Identity;
use weir_types::error;
use weir_wire::proto::discovery::{
    EndpointInfo, ListEndpointsRequest, ListEndpointsResult, WhoAmIRequest, WhoAmIResult,
};

const LOCATION: &str = "local";
const SERVICES: [&str; 7] = ["auth", "discovery", "operation", "query_service", "scheme", "table_service", "topic"];

pub fn route(method: &str, request: Request) -> Reply {
    match method {
        "ListEndpoints" => {
            let authority = request.uri().authority().cloned();
            request.operation(|call, asked| async move { list_endpoints(&call, authority, asked) })
        }
        "WhoAmI" => request.operation(who_am_i),
        _ => request.unsupported(),
    }
}

/// The request's authority is the one address that is known to work, whatever maps ports in between.
fn list_endpoints(call: &Call, authority: Option<Authority>, request: ListEndpointsRequest) -> Answer {
    check_database(&request.database)?;
    let authority = authority.ok_or_else(|| error!(BadRequest, "the request has no authority"))?;
    let ssl = call.peer.is_secure();
    let endpoint = EndpointInfo {
        address: authority.host().into(),
        port: authority.port_u16().unwrap_or(if ssl { 443 } else { 80 }).into(),
        ssl,
        service: SERVICES.map(String::from).into(),
        location: LOCATION.into(),
        node_id: NODE_ID,
        ..EndpointInfo::default()
    };
    answer(
        "Ydb.Discovery.ListEndpointsResult",
        &ListEndpointsResult { endpoints: vec![endpoint], self_location: LOCATION.into() },
    )
}

async fn who_am_i(call: Call, request: WhoAmIRequest) -> Answer {
    let Identity { user, groups } = call.session().identity();
    answer(
        "Ydb.Discovery.WhoAmIResult",
        &WhoAmIResult { user, groups: if request.include_groups { groups } else { Vec::new() } },
    )
}
