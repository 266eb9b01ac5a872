//! The presets keep their promises. `default` is tested on both a slow CPU and a fast GPU.

use laneway_core::{
    Bytes, Capabilities, Encoder, Lanes, LinearCosts, Picture, Rows, Stage, Tokens,
};
use laneway_sim::Sim;
use laneway_testkit::{Call, Cue, Run, Trial};

use crate::{device, first_token, ms, order, rules, run};

type Machine = (Capabilities, LinearCosts);

fn machine(slots: u32) -> Capabilities {
    device(slots).stages([Stage::new(24)]).hidden_buffers(3)
}

/// A simulated CPU that reads about 150 tokens a second. A decode step of four streams takes about
/// 100 ms.
fn processor(slots: u32) -> Machine {
    let costs = LinearCosts::default().layer(3.1e-3).row(2.7e-4);
    (machine(slots).max_rows(Rows(512)), costs)
}

/// A simulated GPU that reads 49,152 tokens in about 0.5 s. A decode step takes about 1.5 ms.
fn card(slots: u32) -> Machine {
    let costs = LinearCosts::default().layer(6e-5).row(4.2e-7);
    (machine(slots).lanes(Lanes::Parallel), costs)
}

fn on((device, costs): &Machine, preset: &str, calls: impl IntoIterator<Item = Call>) -> Run {
    let sim = Sim::new(device.clone()).with_costs(*costs).spot_checked();
    let run = Trial::new(sim).policy(rules(preset)).run(calls);
    run.assert_sound().assert_finished();
    run
}

#[test]
fn default_reads_a_long_prompt_beside_four_streams() {
    for (machine, prompt, step) in [(processor(8), 4096, ms(101)), (card(8), 49_152, ms(2))] {
        let alone = |preset| first_token(&on(&machine, preset, [Call::sized(prompt, 1)]), 0);
        assert!(alone("default") <= alone("blocking").mul_f64(1.001));

        let beside = |preset| {
            let long = Call::sized(prompt, 1).on(0, Cue::Tokens(3));
            on(&machine, preset, vec![Call::sized(8, 500); 4].into_iter().chain([long]))
        };
        let (run, blocked) = (beside("default"), beside("blocking"));
        let pause = run.records[0].longest_pause;
        assert!(pause * 20 <= blocked.records[0].longest_pause && pause <= 4 * step, "{pause:?}");
        let slowdown = first_token(&run, 4).div_duration_f64(alone("blocking"));
        assert!(slowdown <= 1.5, "{slowdown}");
    }
}

#[test]
fn streams_that_may_not_ride_in_a_read_go_on_beside_it() {
    let other = Call::sized(8, 500).with(|request| request.label("adapter", "other"));
    let calls = [Call::sized(8, 500), other, Call::sized(4096, 1).on(0, Cue::Tokens(3))];
    let run = on(&processor(8), "batch_by(\"adapter\")\ndefault", calls);
    for stream in &run.records[..2] {
        assert!(stream.longest_pause <= ms(700), "{:?}", stream.longest_pause);
    }
}

/// The simulated CPU, with an encoder. Encoding a tile takes as long as reading 1,250 tokens.
fn seeing(slots: u32) -> Machine {
    let (device, costs) = processor(slots);
    let encoder =
        Encoder::even(Rows(64), Bytes(786_432), 300, 100).hidden_buffers(8).cached_tiles(16);
    (device.picture_row(Bytes(2304)).encoder(encoder), costs)
}

/// A prompt with three tiles.
fn pictured(prompt: u32) -> Call {
    let tile = |nth: u8| Picture::new(Tokens(4 + 65 * u32::from(nth)), Rows(64), [nth; 32]);
    Call::sized(prompt, 1)
        .with(|request| (0..3).map(tile).fold(request, |it, tile| it.picture(tile)))
}

#[test]
fn default_reads_the_first_picture_with_no_longer_a_pause_than_text() {
    let pause = |preset, long: Call| {
        let calls = vec![Call::sized(8, 600); 4].into_iter().chain([long.on(0, Cue::Tokens(3))]);
        let run = on(&seeing(8), preset, calls);
        assert!(preset == "blocking" || run.records[0].ended > run.records[4].first_token);
        run.records[0].longest_pause
    };
    let (text, picture) =
        (pause("default", Call::sized(1024, 1)), pause("default", pictured(1024)));
    assert!(picture <= text.mul_f64(1.25), "{picture:?} against {text:?}");
    assert!(picture * 20 <= pause("blocking", pictured(1024)));
    let alone = |preset| first_token(&on(&seeing(8), preset, [pictured(1024)]), 0);
    assert!(alone("default") <= alone("blocking").mul_f64(1.001));
}

#[test]
fn default_keeps_its_pause_beside_more_picture_chats_than_the_encoder_has_hidden_buffers() {
    // Each chat interrupts the one before in the middle of a tile.
    let chat = |nth: u8| {
        let tile = Picture::new(Tokens(4), Rows(64), [nth; 32]);
        let call = Call::sized(80, 1).with(|request| request.picture(tile).priority(nth.into()));
        call.on(nth.into(), Cue::Steps(2))
    };
    let pause = |slots, chats| {
        let stream = Call::sized(8, 2000).with(|request| request.priority(100));
        let run = on(&seeing(slots), "default", [stream].into_iter().chain((0..chats).map(chat)));
        assert!(run.records[1..].iter().all(|chat| chat.ended < run.records[0].ended));
        run.records[0].longest_pause
    };
    // With few slots, the chats that hold the encoder's hidden buffers are parked.
    for (slots, chats) in [(32, 9), (32, 24), (4, 24), (2, 24)] {
        let (many, few) = (pause(slots, chats), pause(slots, 2));
        assert!(many <= few.mul_f64(1.1), "{chats} in {slots} slots: {many:?} against {few:?}");
    }
}

#[test]
fn a_picture_gives_way_under_default_by_its_encoders_work_and_not_under_strata() {
    // By its length alone, the picture prompt is too short to give way.
    let calls = || [pictured(200), Call::sized(100, 1).at(ms(1000))];
    assert_eq!(order(&on(&seeing(1), "default", calls())), [1, 0]);
    assert_eq!(order(&on(&seeing(1), "strata", calls())), [0, 1]);
}

#[test]
fn default_answers_short_prompts_during_a_long_read_even_with_no_free_slot() {
    for slots in [1, 8] {
        let shorts = (1..=6).map(|it| Call::sized(20, 1).at(ms(it * 3000)));
        let run =
            on(&processor(slots), "default", [Call::sized(4096, 1)].into_iter().chain(shorts));
        assert!((1..=6).all(|short| first_token(&run, short) < ms(750)));
        assert_eq!(run.chunks(0).iter().sum::<u32>(), 4096);
    }
}

#[test]
fn default_batches_short_prompts_and_keeps_a_long_one_out() {
    let run = on(&card(8), "default", [8000, 20, 100, 60].map(|prompt| Call::sized(prompt, 1)));
    assert_eq!(run.steps[0].rows, Rows(180));
}

#[test]
fn sliced_never_runs_more_than_its_budget() {
    let calls = [Call::sized(8, 50), Call::sized(2000, 1).on(0, Cue::Tokens(2))];
    assert_eq!(run(device(2), "sliced", &calls).chunks(1), [511, 511, 511, 467]);
}

#[test]
fn fair_lets_a_quiet_tenant_past_a_flood_whatever_its_priority() {
    let flood = Call::sized(100, 5).with(|request| request.tenant("loud").priority(9));
    let quiet = Call::sized(100, 5).with(|request| request.tenant("quiet")).at(ms(1));
    let calls: Vec<_> = vec![flood; 20].into_iter().chain([quiet]).collect();
    let place = |preset| order(&run(device(1), preset, &calls)).iter().position(|&it| it == 20);
    assert!(place("fair") <= Some(2) && place("default") == Some(20));
}
