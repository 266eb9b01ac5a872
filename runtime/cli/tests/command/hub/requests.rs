//! Which requests are sent, and to which host: offline mode, revisions, tokens and proxies.

use std::fs;

use super::mock::files_in;
use super::{FIRST, Hub, RUN, SECOND, TEMPLATE, WEIGHTS, sharded};
use crate::tiny::Tiny;

#[test]
fn offline_mode_takes_pythons_values_and_contacts_nobody() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    for variable in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
        for value in ["1", "on", "YES", "True"] {
            hub.run_with(&[(variable, value)]).fails_with(&["acme/tiny", variable, "not cached"]);
        }
    }
    assert!(hub.requests().is_empty());
    hub.run_with(&[("HF_HUB_OFFLINE", "0"), ("TRANSFORMERS_OFFLINE", "1")]).succeeds();
    assert_eq!(hub.run_offline().json(), tiny.laneway(RUN).json());
}

#[test]
fn a_revision_pins_a_branch_tag_or_commit() {
    let tiny = Tiny::new();
    let (hub, old) = (Hub::serve(&tiny), tiny.laneway(RUN).json());
    tiny.write(TEMPLATE, "Another template, with a prompt of another length: {{ messages }}");
    let new = tiny.laneway(RUN).json();
    assert_ne!(old, new);
    hub.push(SECOND, files_in(tiny.path()));
    hub.state().refs.extend(["v1.0", "refs/pr/1"].map(|name| (name.into(), FIRST.into())));

    assert_eq!(hub.run().json(), new);
    hub.requests();
    let pinned = [FIRST, "v1.0", "refs/pr/1"].map(|revision| format!("acme/tiny@{revision}"));
    pinned.iter().for_each(|name| assert_eq!(hub.laneway(RUN, name).json(), old));
    assert_eq!(hub.downloads(), [TEMPLATE]);

    pinned.iter().for_each(|name| assert_eq!(hub.laneway(RUN, name).json(), old));
    assert_eq!(hub.run().json(), new);
    assert!(hub.requests().is_empty());
    hub.laneway(RUN, "acme/tiny@v9").fails_with(&["acme/tiny@v9", "no revision v9"]);

    let third = "3".repeat(40);
    hub.state().refs.insert(third.clone(), FIRST.into());
    hub.laneway(RUN, &format!("acme/tiny@{third}")).fails_with(&["offered commit", FIRST]);
}

#[test]
fn a_push_during_a_download_does_not_mix_revisions() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.run().succeeds();
    let requests = hub.requests();
    assert!(requests[1..].iter().all(|request| request.path.contains(FIRST)), "{requests:?}");
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_the_host_that_it_redirects_to() {
    let tiny = Tiny::new();
    for (variables, expected) in [
        (&[("HF_TOKEN", "given")][..], Some("Bearer given")),
        (&[("HF_TOKEN", "")], Some("Bearer saved")),
        (&[("HF_TOKEN_PATH", "~/other")], Some("Bearer other")),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ] {
        let hub = Hub::serve(&tiny);
        fs::create_dir(hub.home.path().join("hf")).unwrap();
        fs::write(hub.home.path().join("hf/token"), "\u{feff}saved\r\n").unwrap();
        fs::write(hub.home.path().join("other"), "other").unwrap();
        hub.run_with(variables).succeeds();
        let requests = hub.requests();
        assert!(requests.iter().any(|request| request.is_for_storage));
        for request in requests {
            let expected = expected.filter(|_| !request.is_for_storage);
            assert_eq!(request.authorization.as_deref(), expected, "{request:?}");
        }
    }
}

#[test]
fn a_proxy_is_used() {
    let tiny = Tiny::new();
    let (hub, proxy) = (Hub::serve(&tiny), Hub::serve(&tiny));
    hub.run_with(&[("HTTP_PROXY", &proxy.endpoint)]).fails_with(&["acme/tiny"]);
    assert!(proxy.requests()[0].path.starts_with(&hub.endpoint) && hub.requests().is_empty());
}

#[test]
fn settings_are_followed_or_refused_by_name() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.run_with(&[("HF_HUB_ETAG_TIMEOUT", "soon")]).fails_with(&["HF_HUB_ETAG_TIMEOUT", "soon"]);
    hub.run_with(&[("HF_ENDPOINT", "localhost:1")]).fails_with(&["HF_ENDPOINT"]);
    hub.run_with(&[("HF_TOKEN", "two\nlines")]).fails_with(&["token", "line break"]);
    let (huge, endpoint) = ("9".repeat(40), format!("{}/", hub.endpoint));
    hub.run_with(&[
        ("HF_HUB_ETAG_TIMEOUT", &huge),
        ("HF_HUB_DOWNLOAD_TIMEOUT", &huge),
        ("HF_ENDPOINT", &endpoint),
        ("HF_HUB_CACHE", "~/elsewhere"),
    ])
    .succeeds();
    assert!(hub.home.path().join("elsewhere/models--acme--tiny/refs/main").exists());
}

#[test]
fn no_name_from_the_hub_becomes_a_path_outside_the_models_folder() {
    let is_contained = |hub: &Hub| {
        let names =
            fs::read_dir(hub.home.path().join("hf/hub")).unwrap().map(|it| it.unwrap().file_name());
        names.into_iter().all(|name| name == ".locks" || name == "models--acme--tiny")
    };
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    hub.state().tag = Some("../../stray".into());
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
    assert!(is_contained(&hub));

    let hub = Hub::serve(&tiny);
    hub.push("../../stray", files_in(tiny.path()));
    hub.run().fails_with(&["not a commit"]);
    assert!(is_contained(&hub));

    for shard in ["../../../stray", "folder/stray"] {
        let hub = Hub::serve(&sharded(shard));
        let weights = fs::read(tiny.file(WEIGHTS)).unwrap();
        hub.state().commits.get_mut(FIRST).unwrap().insert(shard.into(), weights);
        hub.run().fails_with(&[shard]);
        assert!(is_contained(&hub));
    }
}
