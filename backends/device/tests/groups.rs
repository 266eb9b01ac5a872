//! Tests of how experts are grouped: every routed row gets a buffer row of its own, and the layout
//! fits the buffers.

use laneway_device::Rows;
use laneway_device::groups::{ExpertMatmul, GROUP, Layout, Path, Slack};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Generates up to 70 experts, shuffled, each with its number of rows. Some have no rows, some are
/// nearly tied, and a few are far busier than the rest.
fn demands() -> impl Strategy<Value = Vec<(u32, Rows)>> {
    let rows = prop_oneof![2 => Just(0), 6 => 1..6_u32, 6 => 1..200_u32, 1 => 1..30_000_u32];
    let layer = prop::collection::vec(rows.prop_map(Rows), 0..70);
    layer.prop_map(|rows| (0..).zip(rows).collect::<Vec<_>>()).prop_shuffle()
}

fn matmuls() -> impl Strategy<Value = ExpertMatmul> {
    prop::sample::select(&[ExpertMatmul::Auto, ExpertMatmul::Sorted, ExpertMatmul::OneByOne][..])
}

fn routed(demands: &[(u32, Rows)]) -> Rows {
    demands.iter().map(|&(_, rows)| rows).sum()
}

fn sorted(demands: &[(u32, Rows)], room: Rows) -> Layout {
    Layout::new(demands.iter().copied(), ExpertMatmul::Sorted, room)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_busy_expert_has_its_own_rows(
        demands in demands(), matmul in matmuls(), slack in 0..400_u32,
    ) {
        let room = Slack(slack).room(routed(&demands));
        let layout = Layout::new(demands.iter().copied(), matmul, room);
        let mut waiting: Vec<_> = demands.into_iter().filter(|(_, rows)| rows.0 > 0).collect();
        let (mut end, mut last) = (Rows::ZERO, Rows::MAX);
        for group in &layout.groups {
            let most = if layout.path == Path::Sorted { GROUP } else { 1 };
            prop_assert_eq!(group.experts.len(), most.min(waiting.len()));
            for (expert, start) in group.places() {
                let at = waiting.iter().position(|&(id, _)| id == expert).expect("one place each");
                let (_, rows) = waiting.swap_remove(at);
                prop_assert!(start == end && rows <= last);
                prop_assert!(start > group.first_row || rows == group.height);
                (end, last) = (end + group.height, rows);
            }
        }
        prop_assert!(waiting.is_empty() && end == layout.rows && end <= room);
    }

    #[test]
    fn only_padding_that_does_not_fit_is_given_up(demands in demands()) {
        let roomy = sorted(&demands, Rows::MAX);
        prop_assert_eq!(roomy.path, Path::Sorted);
        prop_assert_eq!(&sorted(&demands, roomy.rows), &roomy);
        if roomy.rows > routed(&demands) {
            let tight = sorted(&demands, roomy.rows - Rows(1));
            prop_assert_eq!((tight.path, tight.rows), (Path::NoRoom, routed(&demands)));
        }
    }

    #[test]
    fn no_other_order_pads_full_groups_less(mut demands in demands()) {
        demands.retain(|(_, rows)| rows.0 > 0);
        demands.truncate(demands.len() / GROUP * GROUP);
        let tallest = |group: &[(u32, Rows)]| group.iter().map(|(_, rows)| rows.get()).max();
        let unsorted = GROUP * demands.chunks(GROUP).filter_map(tallest).sum::<usize>();
        prop_assert!(sorted(&demands, Rows::MAX).rows.get() <= unsorted);
    }

    #[test]
    fn padding_is_at_most_a_group_of_the_busiest(demands in demands()) {
        let busiest = demands.iter().map(|(_, rows)| rows.get()).max().unwrap_or(0);
        let padding = sorted(&demands, Rows::MAX).rows - routed(&demands);
        prop_assert!(padding.get() <= GROUP * busiest);
    }

    #[test]
    fn the_order_of_the_demands_does_not_matter(mut demands in demands()) {
        let shuffled = sorted(&demands, Rows::MAX);
        demands.sort_unstable();
        prop_assert_eq!(sorted(&demands, Rows::MAX), shuffled);
    }
}

#[test]
fn the_switch_overrides_what_auto_would_do() {
    use Path::{OneByOne, Sorted};
    for (rows, auto) in
        [(1, OneByOne), (3, OneByOne), (4, Sorted), (1023, Sorted), (1024, OneByOne)]
    {
        let demands = [(0, Rows(rows)), (1, Rows::ZERO), (2, Rows(rows))];
        for (name, path) in [("auto", auto), ("sorted", Sorted), ("one-by-one", OneByOne)] {
            let matmul: ExpertMatmul = name.parse().unwrap();
            assert_eq!(matmul.to_string(), name);
            assert_eq!(Layout::new(demands, matmul, Rows::MAX).path, path, "{name}, {rows} rows");
        }
    }
    let refusal = "batched".parse::<ExpertMatmul>().unwrap_err();
    assert!(refusal.to_string().contains("auto, sorted or one-by-one"));
}

#[test]
fn slack_rounds_up_and_saturates() {
    assert_eq!(Slack(15).room(Rows(101)), Rows(117));
    assert_eq!(Slack(0).room(Rows(101)), Rows(101));
    assert_eq!(Slack(u32::MAX).room(Rows(u32::MAX / 2)), Rows::MAX);
}

#[test]
fn the_default_slack_holds_padding_that_doubles_the_rows() {
    // Each of 100 rows goes to 8 experts. One expert gets every row, and 16 others share the
    // remaining 700 routes.
    let demands: Vec<_> =
        (0..).zip([100].into_iter().chain([44; 12]).chain([43; 4]).map(Rows)).collect();
    let layout = sorted(&demands, Slack::default().room(Rows(800)));
    assert_eq!((routed(&demands), layout.path, layout.rows), (Rows(800), Path::Sorted, Rows(1643)));
}

#[test]
fn auto_declines_more_than_three_fifths_of_padding() {
    for (fewer, path) in [(20, Path::Sorted), (19, Path::OneByOne)] {
        let demands = [(0, Rows(80)), (1, Rows(fewer))];
        assert_eq!(Layout::new(demands, ExpertMatmul::Auto, Rows::MAX).path, path, "{fewer}");
    }
}

#[test]
fn each_way_of_issuing_matmuls_has_one_exact_name() {
    use ExpertMatmul::{Auto, OneByOne, Sorted};
    for (way, name) in [(Auto, "auto"), (Sorted, "sorted"), (OneByOne, "one-by-one")] {
        assert_eq!((way.to_string(), name.parse()), (name.into(), Ok(way)));
    }
    assert!("Auto".parse::<ExpertMatmul>().is_err());
}
