//! A CSV trace can set every field that a JSON trace can, and no column is silently ignored.

use laneway_testkit::trace::Trace;

use crate::{arrivals, parse};

const LINES: &str = r#"{"timestamp": 0, "input_length": 600, "output_length": 9, "hash_ids": [4], "max_tokens": 4096, "arrival": 1, "cancel_after_tokens": 5, "tenant": "a", "conversation": "c", "variant": "v", "priority": -2, "first_token_target_ms": 1500.5, "per_token_target_ms": 50, "timeout_ms": 90000, "labels": {"plan": "pro"}, "pictures": [[3, 9]]}
{"timestamp": 250, "input_length": 20, "output_length": 3, "cancel_after_ms": 7.5}"#;

const TABLE: &str = r#"timestamp,input_length,output_length,hash_ids,max_tokens,arrival,cancel_after_tokens,Tenant,conversation,variant,priority,First Token Target (ms),per_token_target_ms,timeout_ms,labels,pictures,cancel_after_ms
0,600,9,[4],4096.0,1,5,a,c,v,-2.0,1500.5,50,9e4,"{""plan"": ""pro""}","[[3, 9]]",
250,20,3,,,,,,,,,,,,,,7.5"#;

#[test]
fn every_key_can_be_a_column() {
    assert_eq!(parse(TABLE), parse(LINES));
    assert_eq!(parse(TABLE).notes(), [""; 0]);
}

#[test]
fn a_public_format_can_have_those_columns_too() {
    let azure = "TIMESTAMP,ContextTokens,GeneratedTokens,tenant,priority
        2023-11-16 18:15:46,374,44,a,1
        2023-11-16 18:15:47,374,44,b,0";
    let german = "Timestamp;Request tokens;Response tokens;Model;tenant;priority;timeout_ms
        0;374;44;m;a;1,0;60.000,5
        1;374;44;m;b;;";
    for text in [azure, german] {
        let requests = arrivals(&parse(text)).into_iter().map(|job| job.request);
        let seen: Vec<_> = requests.map(|it| (it.tenant.clone().unwrap(), it.priority)).collect();
        assert_eq!(seen, [("a".into(), 1), ("b".into(), 0)]);
    }
    let first = arrivals(&parse(german)).remove(0).request;
    assert_eq!((&*first.labels["model"], first.timeout.unwrap().as_micros()), ("m", 60_000_500));
}

#[test]
fn a_whole_number_may_be_spelt_as_a_float() {
    let line =
        |rest| parse(&format!(r#"{{"timestamp":0,"input_length":5,"output_length":5,{rest}}}"#));
    assert_eq!(
        line(
            r#""priority":1.0,"tenant":7.0,"hash_ids":[1e12],"pictures":[[0.0,2.0]],"max_tokens":9.0"#
        ),
        line(
            r#""priority":1,"tenant":7,"hash_ids":[1000000000000],"pictures":[[0,2]],"max_tokens":9"#
        ),
    );
}

#[test]
fn json_in_a_cell_keeps_its_decimal_point_among_decimal_commas() {
    let header = "timestamp;input_length;output_length;labels;hash_ids;pictures";
    let table =
        |ids| format!(r#"0,5;600;9;"{{""weight"": 1.125, ""tier"": 7.0}}";{ids};[[4.0, 64.0]]"#);
    let line = r#"{"timestamp": 0.5, "input_length": 600, "output_length": 9, "hash_ids": [1, 2],
        "labels": {"weight": "1.125", "tier": "7"}, "pictures": [[4, 64]]}"#;
    assert_eq!(
        parse(&format!("{header}\n{}", table("[1.0, 2.0]"))),
        parse(&line.replace('\n', ""))
    );

    let error = Trace::parse(format!("{header}\n{}", table("[1.125]")).as_bytes()).unwrap_err();
    assert_eq!(error.to_string(), r#"line 2: hash_ids can't hold "1.125""#);
}

#[test]
fn a_wrong_cell_is_named() {
    for (column, cell, cause) in [
        ("priority", "1.5", "priority is \"1.5\", and must be a whole number"),
        ("priority", "high", "priority is \"high\", and must be a whole number"),
        ("max_tokens", "-1", "max_tokens is \"-1\", which is negative"),
        ("labels", "plan=pro", "labels is \"plan=pro\", and must be a JSON object of texts"),
        ("hash_ids", "1 2", "hash_ids is \"1 2\", and must be a JSON list"),
    ] {
        let text = format!("timestamp,input_length,output_length,{column}\n0,5,5,{cell}");
        let error = Trace::parse(text.as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), format!("line 2: {cause}"));
    }
}

#[test]
fn each_column_that_is_dropped_is_named() {
    let trace =
        parse(",TIMESTAMP,ContextTokens,GeneratedTokens,priorty,empty,region\n0,0,5,5,1,,eu");
    let columns = r#"number 1, "priorty" (the nearest known name is priority), "region""#;
    assert_eq!(trace.notes(), [format!("line 1: these columns are not used: {columns}")]);
}
