//! `--layer-split` and `--batch-groups`.

use crate::tiny::Tiny;

const SAMPLED: &str = "run hi --max-tokens 40 --temperature 5 --seed 1";

#[test]
fn a_split_changes_no_answer() {
    let tiny = Tiny::new();
    let whole = tiny.laneway(SAMPLED).json();
    for flags in ["--layer-split cpu=1,cpu", "--layer-split cpu,cpu --batch-groups 2"] {
        assert_eq!(tiny.laneway(&format!("{SAMPLED} {flags}")).json(), whole, "{flags}");
    }
}

#[test]
fn a_split_that_does_not_suit_the_model_or_its_groups_is_refused() {
    let cases: [(&str, &[&str]); 4] = [
        ("--layer-split cpu=2,cpu", &["need 3 layers or more", "the model has 2"]),
        ("--layer-split cpu,cuda:99", &["CUDA is not available"]),
        ("--layer-split cpu,cpu --batch-groups 3", &["batch_groups is 3", "from 1 to 2"]),
        ("--batch-groups 2", &["from 1 to 1", "--layer-split"]),
    ];
    for (flags, causes) in cases {
        Tiny::new().laneway(&format!("run hi {flags}")).fails_with(causes);
    }
}
