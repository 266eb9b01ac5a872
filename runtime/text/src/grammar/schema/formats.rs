//! The values of `format`, as ranges of integers and as patterns for strings. A pattern may leave
//! out rare forms, such as a leap second, but all that it matches is valid.

use super::node::Node;
use super::number::Bound;
use super::pattern::Pattern;

const DATE: &str = concat!(
    r"([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)",
    r"|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)",
);
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?";
const ZONE: &str = r"(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";
const DAYS: &str = r"(\d{1,6}D|\d{1,4}M(\d{1,6}D)?|\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?)";
const HOURS: &str = r"T(\d{1,9}S|\d{1,6}M(\d{1,9}S)?|\d{1,6}H(\d{1,6}M(\d{1,9}S)?)?)";
const IPV4: &str = r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
const LABEL: &str = r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*";
/// Email addresses and host names have limits on their lengths, which counted repeats keep to.
const SHORT_LABEL: &str = r"[A-Za-z0-9]{1,20}(-[A-Za-z0-9]{1,10}){0,2}";
const LAST_LABEL: &str = r"[A-Za-z][A-Za-z0-9]*(-[A-Za-z0-9]+)*";
/// A character of a URI's path.
const IN_PATH: &str = r"([\w.~!$&'()*+,;=:@-]|%[0-9A-Fa-f]{2})";
const HEX: &str = "[0-9A-Fa-f]";

/// The formats that only say what a value is for.
const ANY_VALUE: [&str; 7] =
    ["float", "double", "binary", "password", "path", "file-path", "directory-path"];

/// Adds what `format` asserts to `node`. Returns false if the format is unknown.
pub(super) fn apply(format: &str, node: &mut Node<'_>) -> bool {
    if let Some((least, most)) = integers(format) {
        let bound =
            |value, is_upper| Bound { value, is_upper, is_exclusive: false, keyword: "format" };
        node.bounds.extend([bound(least.into(), false), bound(most.into(), true)]);
        return true;
    }
    node.is_f32 = format == "float";
    let Some(pattern) = strings(format) else { return ANY_VALUE.contains(&format) };
    node.patterns.extend(Pattern::split(&format!("^(?:{pattern})$"), "format"));
    true
}

/// The range of one of Rust's integer types, as schemars names them.
fn integers(format: &str) -> Option<(i64, u64)> {
    let unused_bits = match format.strip_prefix('u').unwrap_or(format).strip_prefix("int")? {
        "8" => 56,
        "16" => 48,
        "32" => 32,
        "64" | "128" => 0,
        "" => 64 - usize::BITS,
        _ => return None,
    };
    Some(match format.starts_with('u') {
        true => (0, u64::MAX >> unused_bits),
        false => (i64::MIN >> unused_bits, i64::MAX as u64 >> unused_bits),
    })
}

/// The pattern for the whole of a string of this format.
fn strings(format: &str) -> Option<String> {
    let groups = |count: &str| format!("{HEX}{{1,4}}(:{HEX}{{1,4}}){{{count}}}");
    // `::` stands for at least one of the eight groups.
    let short = |before, after| format!("({})?::({})?", groups(before), groups(after));
    let ipv6 =
        || [groups("7"), short("0,1", "0,4"), short("0,3", "0,2"), short("0,5", "0")].join("|");
    let query = format!(r"(\?({IN_PATH}|[/?])*)?(#({IN_PATH}|[/?])*)?");
    let uri = || {
        let host = format!(r"(({LABEL}\.)*{LAST_LABEL}|{IPV4})(:([1-5]?\d{{1,4}}|6[0-4]\d{{3}}))?");
        let start = format!(
            "[a-z][a-z0-9+.-]*://{host}|file:///{IN_PATH}+|(urn|mailto|tel|data):{IN_PATH}+"
        );
        format!("({start})(/{IN_PATH}*)*{query}")
    };
    let uuid = |version: &str, variant: &str| {
        format!("{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}")
    };
    Some(match format {
        "date" => DATE.into(),
        "time" => format!("{TIME}{ZONE}"),
        "date-time" => format!("{DATE}T{TIME}{ZONE}"),
        "partial-time" => TIME.into(),
        "partial-date-time" => format!("{DATE}T{TIME}"),
        "duration" => format!(r"P({DAYS}({HOURS})?|{HOURS}|\d{{1,4}}W)"),
        "hostname" => format!(r"({SHORT_LABEL}\.){{0,4}}[A-Za-z][A-Za-z0-9]{{0,17}}"),
        "email" => {
            let mailbox = r"[\w%+'-]{1,30}(\.[\w%+'-]{1,15}){0,2}";
            format!(r"{mailbox}@({SHORT_LABEL}\.){{1,4}}[A-Za-z]{{2,18}}")
        }
        "ipv4" => IPV4.into(),
        "ipv6" => ipv6(),
        "ip" | "ipvanyaddress" => format!("{IPV4}|{}", ipv6()),
        "uri" | "url" | "iri" => uri(),
        "uri-reference" | "iri-reference" => {
            format!(r"{}|/?([\w.~-]+(/{IN_PATH}*)*)?{query}", uri())
        }
        "uuid" => uuid(HEX, HEX),
        "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid6" | "uuid7" | "uuid8" => {
            uuid(&format[4..], "[89ABab]")
        }
        "byte" | "base64" => {
            "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?".into()
        }
        _ => return None,
    })
}
