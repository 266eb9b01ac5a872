//! The file of API keys: its syntax, and how a key limits the tenant and priority of a request.

use laneway_server::Keys;
use serde_json::json;

use crate::callers::{post_as, pushy};
use crate::rig::{CHAT, COUNT, MESSAGES, RESPONSES, Rig, hello, post};

const FILE: &str = "\u{feff}# key tenant priority\r\n\r\n  sk-paying-1  acme\t5 # since May\r\n\
    sk-trial#1 trial\r\nsk-batch-1 nightly -2";

fn rig(keys: &Keys) -> Rig {
    let keys = keys.clone();
    Rig::with(|server| server.identify(move |request| keys.identify(request)))
}

#[tokio::test]
async fn a_key_fixes_the_tenant_and_caps_the_priority() {
    let rig = rig(&Keys::parse(FILE).unwrap());
    let asking = |priority| hello(json!({"max_tokens": 1, "priority": priority}));
    for (key, body, tenant, priority) in [
        ("sk-paying-1", pushy(), "acme", 5),
        ("sk-paying-1", asking(json!(3)), "acme", 3),
        ("sk-paying-1", asking(json!(null)), "acme", 0),
        ("sk-trial#1", pushy(), "trial", 0),
        ("sk-trial#1", asking(json!(-7)), "trial", -7),
        ("sk-batch-1", asking(json!(null)), "nightly", -2),
    ] {
        post_as(&rig, &format!("Bearer {key}"), body).await.json();
        let it = rig.last_request();
        assert_eq!((it.tenant.as_deref(), it.priority), (Some(tenant), priority), "{key}");
        assert_eq!([it.first_token_target, it.per_token_target, it.timeout], [None; 3]);
        assert!(it.labels.is_empty());
    }
    for wrong in ["Bearer sk-paying-", "Bearer acme", "Bearer ", "sk-paying-1"] {
        post_as(&rig, wrong, pushy()).await.fails(401, "API key");
    }
    rig.post(CHAT, pushy()).await.fails(401, "Bearer KEY");
}

#[tokio::test]
async fn a_key_may_come_in_either_header_on_any_route() {
    let one_key = Rig::with(|server| server.api_key("sk-paying-1"));
    for rig in [one_key, rig(&Keys::parse(FILE).unwrap())] {
        let send = |path, headers: &[(&'static str, &str)]| {
            let mut request = post(path, hello(json!({"max_tokens": 1})).to_string());
            for &(name, value) in headers {
                request.headers_mut().insert(name, value.parse().unwrap());
            }
            rig.send(request)
        };
        let (bearer, bare) =
            (("authorization", "Bearer sk-paying-1"), ("x-api-key", "sk-paying-1"));
        let (other_bearer, other_bare) = (("authorization", "Bearer no"), ("x-api-key", "no"));
        for path in [CHAT, MESSAGES, COUNT] {
            for headers in [&[bearer][..], &[bare], &[other_bearer, bare], &[bearer, other_bare]] {
                assert_eq!(send(path, headers).await.status, 200, "{path} {headers:?}");
            }
        }
        send(CHAT, &[other_bare]).await.fails(401, "is wrong");
        send(RESPONSES, &[other_bearer, other_bare]).await.fails(401, "is wrong");
        send(MESSAGES, &[other_bare]).await.fails_as(401, "authentication_error", "is wrong");
        send(COUNT, &[]).await.fails_as(401, "authentication_error", "x-api-key");
    }
}

#[tokio::test]
async fn replacing_the_keys_revokes_the_old_ones() {
    let keys = Keys::parse(FILE).unwrap();
    let rig = rig(&keys);
    keys.replace(&Keys::parse("sk-paying-2 acme").unwrap());
    post_as(&rig, "Bearer sk-paying-1", pushy()).await.fails(401, "is wrong");
    post_as(&rig, "Bearer sk-paying-2", pushy()).await.json();
}

#[test]
fn a_mistake_is_named_by_its_line_and_no_key_is_shown() {
    for (line, words) in [
        ("sk-secret-2", "`KEY TENANT`"),
        ("sk-secret-2,acme,1", "only spaces"),
        ("sk-secret-2, acme, 1", "only spaces"),
        ("sk-secret-2 acme corp 1", "only spaces"),
        ("\"sk-secret-2\" acme", "without quotes"),
        ("acme sk-secret-2", "the first word is the key"),
        ("sk-secret-\u{e9} acme", "ASCII"),
        ("sk-secret-2 caf\u{fffd}", "not UTF-8"),
        ("sk-secret-2 10", "looks like a priority"),
        ("sk-secret-2 acme sk-secret-3", "a whole number"),
        ("sk-secret-1 other", "on line 1 too"),
    ] {
        let error = Keys::parse(&format!("sk-secret-1 acme\n\n{line}\n")).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("line 3: ") && message.contains(words), "{message}");
        assert!(!format!("{error:?}").contains("secret"), "{error:?}");
    }
    assert!(Keys::parse("# none yet\n").unwrap_err().to_string().contains("no keys"));
    assert_eq!(format!("{:?}", Keys::parse(FILE).unwrap()), "Keys(3)");
}
