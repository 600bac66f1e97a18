//! Runs the command as a user does.

use std::process::Output;

use crate::support::{Run, command, fixture, printed, refusal};

fn run(args: &[&str]) -> Output {
    command().args(["--model", &fixture("tiny"), "--precision", "f32"]).args(args).output().unwrap()
}

#[test]
fn a_batch_prints_the_texts_of_transformers_in_order() {
    let long = "The quick brown fox jumps over the lazy dog, and it's not the first time.";
    let sequences = Run::named("batch").sequences;
    let [first, second] = [1, 0].map(|at| sequences[at].text.clone().unwrap());
    let output = run(&["--raw", "--tokens", "8", long, "The"]);
    assert_eq!(printed(output), format!("[1] {first}\n[2] {second}\n"));
}

#[test]
fn sampling_follows_its_seed_and_its_filters() {
    let text = |options: &[&str]| printed(run(&[&["Hi", "--tokens", "4"], options].concat()));
    let sampled = |options: &[&str]| text(&[&["--temperature", "2"], options].concat());
    let (greedy, first) = (text(&[]), sampled(&["--seed", "1"]));
    assert_ne!(first, greedy);
    assert_eq!(first, sampled(&["--seed", "1"]));
    assert_ne!(first, sampled(&["--seed", "2"]));
    assert_eq!(sampled(&["--top-k", "1"]), greedy);
    assert_eq!(sampled(&["--top-p", "0.001"]), greedy);
    assert_ne!(text(&["--system", "Be brief."]), greedy);
}

#[test]
fn bad_prompts_and_options_print_only_an_error() {
    assert!(refusal(run(&["Hi", ""])).contains("a prompt is empty"));
    let long = refusal(run(&["--raw", &"~".repeat(640)]));
    assert!(long.contains("has 641 tokens, and the model's context has 640"), "{long}");
    assert!(refusal(run(&["Hi", "--temperature=-1"])).contains("temperature"));
    assert!(refusal(run(&["Hi", "--temperature=1", "--top-p=2"])).contains("top_p"));
}
